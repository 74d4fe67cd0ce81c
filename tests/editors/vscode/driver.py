"""Real VS Code: code-server on loopback with the built extension, driven through Chromium."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).parents[3]
EXTENSION_DIRECTORY = REPOSITORY_ROOT / "editors" / "vscode"
SERVER_EXECUTABLE = Path(sys.executable).with_name("fim-lsp")
TIMEOUT_MS = 60_000

BASE_SETTINGS = {
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "extensions.autoCheckUpdates": False,
    "extensions.ignoreRecommendations": True,
    "files.autoSave": "off",
    "files.hotExit": "off",
    "git.enabled": False,
    "json.schemaDownload.enable": False,
    "telemetry.telemetryLevel": "off",
    "workbench.editor.languageDetection": False,
    "workbench.enableExperiments": False,
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}
# A decoration's text is in a style sheet, and not in the page.
GET_DECORATION_TEXTS_JS = """() => [...document.querySelectorAll(".monaco-editor.focused .view-line span")]
    .map((node) => getComputedStyle(node, "::after"))
    .filter(({ content }) => content.startsWith('"'))
    .map(({ content }) => content.slice(1, -1).replaceAll("\\u00a0", " "))"""
OFFLINE_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_executable(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH"
    return path


def build_vsix():
    environment = {**os.environ, "PYTHON": sys.executable}
    subprocess.run(
        [find_executable("npm"), "run", "--silent", "package"], cwd=EXTENSION_DIRECTORY, env=environment, check=True
    )
    return EXTENSION_DIRECTORY / "fim-lsp.vsix"


def build_stub_vsix(directory, publisher, name, script, **contributes):
    """Builds a minimal extension whose `activate` function has the body `script`."""
    manifest = {
        "publisher": publisher,
        "name": name,
        "version": "1.0.0",
        "engines": {"vscode": "^1.104.0"},
        "main": "main.js",
        "activationEvents": ["onStartupFinished"],
        "contributes": contributes,
    }
    path = directory / f"{name}.vsix"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("extension/package.json", json.dumps(manifest))
        archive.writestr(
            "extension/main.js", f'const vscode = require("vscode");\nexports.activate = () => {{{script}}};'
        )
    return path


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_server_script(path, command, preamble=""):
    """Writes a script that ignores its arguments, runs the shell code `preamble` and executes `command`."""
    return write_script(path, f"{preamble}\nPYTHONPATH={shlex.quote(str(REPOSITORY_ROOT))} exec {shlex.join(command)}")


class VSCodeDriver:
    """Drives one window. Its home, workspace and user data are under `root`. PATH is `.` and `root/bin`."""

    def __init__(self, root, settings):
        self.root = root
        self.home = root / "home"
        self.bin_directory = root / "bin"
        self.workspace = root / "project"
        self.user_data_directory = root / "data"
        # The window is remote, so machine-scoped settings are read only from this file.
        self.settings_file = self.user_data_directory / "Machine" / "settings.json"
        self.page = None
        for directory in (
            self.home,
            self.bin_directory,
            self.workspace / ".vscode",
            self.user_data_directory / "User",
            self.user_data_directory / "Machine",
        ):
            directory.mkdir(parents=True)
        (self.user_data_directory / "User" / "settings.json").write_text(json.dumps({**BASE_SETTINGS, **settings}))

    @property
    def status_item(self):
        return self.page.locator('[id="fim-lsp.fim-lsp.status"]')

    @property
    def suggest_list(self):
        return self.page.locator(".suggest-widget.visible .monaco-list-row.focused")

    def locate_notification(self, text):
        return self.page.locator(".notifications-toasts .notification-list-item", has_text=text)

    def configure(self, **settings):
        """Replaces the user's `fim-lsp.*` settings. VS Code applies them asynchronously."""
        extension_settings = {f"fim-lsp.{name}": value for name, value in settings.items()}
        self.settings_file.write_text(json.dumps(extension_settings, default=str))

    def read_log(self):
        return "".join(
            path.read_text() for path in sorted(self.user_data_directory.glob("logs/*/*/fim-lsp.fim-lsp/fim-lsp.log"))
        )

    def wait_for_status(self, text="fim-lsp", tooltip="", timeout_multiplier=1):
        """Waits for `text` and `tooltip` in the status bar item. The defaults match the ready state."""
        label = re.compile(rf"{re.escape(text)}, .*{re.escape(tooltip)}", re.DOTALL)
        expect(self.status_item).to_have_attribute("aria-label", label, timeout=timeout_multiplier * TIMEOUT_MS)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type_text(self, text):
        self.page.keyboard.type(text)

    def select_quick_pick_item(self, label):
        self.page.locator(".quick-input-list .monaco-list-row", has_text=label).first.click()

    def run_command(self, title):
        self.press_keys("F1")
        self.page.locator(".quick-input-box input").fill(f">{title}")
        self.select_quick_pick_item(re.compile(f"^{re.escape(title)}"))

    def click_status(self):
        self.status_item.click()
        self.page.mouse.move(0, 0)  # otherwise the tooltip covers the notifications

    def select_menu_item(self, label):
        self.click_status()
        self.select_quick_pick_item(label)

    def open_in_editor(self, name, content):
        path = self.workspace / name
        path.write_bytes(content.encode())
        self.press_keys("Control+p")
        self.page.locator(".quick-input-box input").fill(str(path))
        # Before filtering, the list contains recent files, whose names may end with `name`.
        self.select_quick_pick_item(re.compile(f"^{re.escape(name)}"))
        expect(self.page.locator(".tab.active")).to_contain_text(name)
        return path

    def open_file(self, name, source=""):
        """Opens a new file with the cursor at the end of the line that has `$0`, or else at the end."""
        path = self.open_in_editor(name, source.replace("$0", ""))
        expect(self.page.locator(f'.editor-instance .monaco-editor.focused[data-uri$="/{name}"]')).to_be_visible()
        self.press_keys("Control+End", *["ArrowUp"] * source.partition("$0")[2].count("\n"), "End")
        return path

    def activate_inline_completions(self):
        """Forces initialization of inline completions, which VS Code defers until idle in a new editor widget."""
        self.run_command("Trigger Inline Suggestion")
        expect(self.page.locator(".monaco-editor.focused")).to_be_visible()

    def get_ghost_text(self):
        return self.page.evaluate(
            """() => {
                const all = (selector) => [...document.querySelectorAll(`.monaco-editor.focused ${selector}`)];
                const text = (nodes) => nodes.map((node) => node.textContent).join("");
                const first = text(all(":is(.ghost-text-decoration, .ghost-text-decoration-preview)"));
                const rest = all(".suggest-preview-text .view-line").map((line) => line.textContent);
                return [first, ...rest].join("\\n").replaceAll("\\u00a0", " ");
            }"""
        )

    def wait_for_ghost_text(self, text):
        self._wait_for_value(self.get_ghost_text, text)

    def get_added_text(self):
        """Returns the inserted text of the next-edit diff. Only the label's decoration is padded with spaces."""
        return "".join(text for text in self.page.evaluate(GET_DECORATION_TEXTS_JS) if not text.startswith(" "))

    def get_label(self):
        return "".join(text.strip() for text in self.page.evaluate(GET_DECORATION_TEXTS_JS) if text.startswith(" "))

    def wait_for_label(self, pattern):
        def read_label():
            label = self.get_label()
            return pattern if re.fullmatch(pattern, label) else label

        self._wait_for_value(read_label, pattern)

    def save_and_assert_content(self, path, text):
        self.press_keys("Control+s")
        self._wait_for_value(path.read_bytes, text.encode())

    def _wait_for_value(self, get_value, expected):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: get_value() == expected, TIMEOUT_MS / 1000)
            return
        raise AssertionError(f"Timed out: expected {expected!r}, got {get_value()!r}")

    @contextlib.contextmanager
    def launch(self, *extensions):
        expect.set_options(timeout=TIMEOUT_MS)
        with self._run_code_server(extensions) as address, sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=find_executable("chromium"), args=OFFLINE_CHROMIUM_ARGUMENTS
            )
            self.page = browser.new_page(viewport={"width": 1100, "height": 700})
            self.page.set_default_timeout(TIMEOUT_MS)
            self.page.goto(f"{address}?folder={self.workspace}")
            expect(self.status_item).to_be_visible(timeout=3 * TIMEOUT_MS)
            self.open_file("scratch.txt")
            self.activate_inline_completions()
            yield self
            browser.close()

    @contextlib.contextmanager
    def _run_code_server(self, extensions):
        # Only the executables that code-server's launcher and the installer need. In particular, no fim-lsp or uv.
        for name in ("bash", "sh", "dirname", "readlink", "realpath", "uname", "node"):
            (self.bin_directory / name).symlink_to(find_executable(name))
        (self.bin_directory / "python3").symlink_to(Path(sys.executable).resolve())
        environment = {
            "HOME": str(self.home),
            "PATH": f".:{self.bin_directory}",
            "LANG": "C.UTF-8",
            **{f"XDG_{kind}_HOME": str(self.home / kind.lower()) for kind in ("CONFIG", "DATA", "CACHE", "STATE")},
            "EXTENSIONS_GALLERY": "{}",
            "VSCODE_CLI": "1",  # otherwise PATH is read from a login shell
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
        }
        command = [
            find_executable("code-server"),
            "--user-data-dir",
            self.user_data_directory,
            "--extensions-dir",
            self.root / "extensions",
        ]
        install_arguments = [argument for path in extensions for argument in ("--install-extension", path)]
        subprocess.run([*command, *install_arguments], env=environment, cwd=self.workspace, check=True)
        command += ["--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-workspace-trust", "--disable-telemetry"]
        command += ["--disable-update-check", "--disable-proxy"]
        log = self.root / "code-server.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=environment, cwd=self.workspace, stdout=output, stderr=output, start_new_session=True
            )
        try:
            yield wait_until(lambda: re.search(r"listening on (http://\S+)", log.read_text()))[1]
        finally:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
