"""Measures keystroke-to-ghost-text latency in VS Code: `python -m scripts.time_vscode_latency`.

Compares the extension and the real server (with a zero-latency fake engine) against a baseline provider in the
extension host that returns immediately. The two alternate in one window.
"""

import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.editors.vscode.driver import VSCodeDriver, build_stub_vsix, build_vsix, write_server_script
from tests.fakes.ground_truth_engine import build_ground_truth_server_command

ROUND_COUNT = 5
KEYSTROKE_COUNT = 20
WARMUP_COUNT = 3
KEYSTROKE_INTERVAL_SECONDS = 0.15

# The baseline's document has its own URI scheme, so that fim-lsp receives no requests for it.
BASELINE_PROVIDER_JS = """
    const noop = () => new vscode.Disposable(() => {});
    vscode.workspace.registerFileSystemProvider("bare", {
        onDidChangeFile: noop,
        watch: noop, readDirectory: noop, createDirectory: noop,
        writeFile: noop, delete: noop, rename: noop,
        stat: () => ({ type: vscode.FileType.File, ctime: 0, mtime: 0, size: 0 }),
        readFile: () => new Uint8Array(),
    });
    vscode.languages.registerInlineCompletionItemProvider({ scheme: "bare" }, {
        provideInlineCompletionItems: (_, at) =>
            at.character ? [new vscode.InlineCompletionItem("otal = price", new vscode.Range(at, at))] : [],
    });
    const uri = vscode.Uri.parse("bare:/bare.py");
    vscode.commands.registerCommand("bare.open", () => vscode.window.showTextDocument(uri));
"""
# Measured in the page, to exclude Playwright's overhead.
START_TIMER_JS = """() => {
    window.latencyMs = new Promise((resolve) => {
        let pressed;
        addEventListener("keydown", () => (pressed = performance.now()), { capture: true, once: true });
        new MutationObserver((_, observer) => {
            if (!document.querySelector(".ghost-text-decoration")) return;
            resolve(performance.now() - pressed);
            observer.disconnect();
        }).observe(document.querySelector(".monaco-editor.focused"), { childList: true, subtree: true });
        setTimeout(resolve, 10000);
    });
}"""


def time_keystroke(editor):
    editor.page.evaluate(START_TIMER_JS)
    editor.press_keys("t")
    latency_ms = editor.page.evaluate("window.latencyMs")
    assert latency_ms, "no ghost text appeared within 10 s"
    editor.press_keys("Escape", "Backspace")
    editor.wait_for_ghost_text("")
    time.sleep(KEYSTROKE_INTERVAL_SECONDS)
    return latency_ms


def main():
    baseline_ms = []
    extension_ms = []
    with tempfile.TemporaryDirectory() as directory:
        editor = VSCodeDriver(Path(directory), {})
        editor.configure(
            server_path=write_server_script(
                editor.root / "fake_server", build_ground_truth_server_command("total = price")
            )
        )
        commands = [{"command": "bare.open", "title": "Open the Bare Document"}]
        with editor.launch(
            build_vsix(), build_stub_vsix(editor.root, "test", "bare", BASELINE_PROVIDER_JS, commands=commands)
        ):
            editor.wait_for_status()
            for round_index in range(ROUND_COUNT):
                editor.run_command("Open the Bare Document")
                expect(editor.page.locator('.monaco-editor.focused[data-uri^="bare:"]')).to_be_visible()
                editor.activate_inline_completions()
                baseline_ms += [time_keystroke(editor) for _ in range(WARMUP_COUNT + KEYSTROKE_COUNT)][WARMUP_COUNT:]
                editor.open_file(f"extension{round_index}.py")
                extension_ms += [time_keystroke(editor) for _ in range(WARMUP_COUNT + KEYSTROKE_COUNT)][WARMUP_COUNT:]
    for name, latencies_ms in (("baseline", baseline_ms), ("fim-lsp", extension_ms)):
        p90_ms = statistics.quantiles(latencies_ms, n=10)[-1]
        print(f"{name:14} median {statistics.median(latencies_ms):5.1f} ms, p90 {p90_ms:5.1f} ms")
    overhead_ms = statistics.median(extension_ms) - statistics.median(baseline_ms)
    print(f"fim-lsp adds {overhead_ms:.1f} ms, over {len(extension_ms)} keys each")


if __name__ == "__main__":
    main()
