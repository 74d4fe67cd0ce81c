"""Measures the latency that Neovim and the plugin add to the server's: `python -m scripts.time_neovim_latency`.

Times each keystroke until the frame that shows its ghost text, with a zero-latency fake engine. The baseline is a
minimal LSP client that sends the same messages to a second server, alternating with the editor.
Requires nvim and nvim-0.10 on PATH.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from scripts.neovim_screen_grid import ScreenGrid
from tests.editors.neovim.driver import NVIM_EXECUTABLES, REPOSITORY_ROOT, build_plugin_config, launch_neovim
from tests.fakes.ground_truth_engine import build_ground_truth_server_command

LINE = "total = price * count"
SERVER_COMMAND = build_ground_truth_server_command(LINE)
KEYSTROKE_COUNT = 100
WARMUP_COUNT = 10
KEYSTROKE_INTERVAL_SECONDS = 0.03


class BaselineClient:
    def __init__(self, process, file):
        self._process = process
        self._document = {"uri": file.as_uri(), "version": 0}
        self._request_id = 0
        capabilities = {"general": {"positionEncodings": ["utf-8"]}, "textDocument": {"inlineCompletion": {}}}
        self._request("initialize", capabilities=capabilities, initializationOptions={"statistics": False})
        self._send("initialized", {})
        item = {**self._document, "languageId": "python", "text": file.read_text()}
        self._send("textDocument/didOpen", {"textDocument": item})

    def edit_and_request_completion(self, row, length, text):
        start, end, cursor = ({"line": row, "character": column} for column in (0, length, len(text)))
        changes = [{"range": {"start": start, "end": end}, "text": text}]
        self._send("textDocument/didChange", {"textDocument": self._document, "contentChanges": changes})
        position_params = {"textDocument": self._document, "position": cursor}
        return self._request("textDocument/inlineCompletion", **position_params, context={"triggerKind": 2})["items"]

    def _send(self, method, params, **extra_fields):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **extra_fields}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._process.stdin.flush()

    def _request(self, method, **params):
        self._request_id += 1
        self._send(method, params, id=self._request_id)
        while True:
            headers = dict(line.split(b": ") for line in iter(lambda: self._process.stdout.readline().strip(), b""))
            message = json.loads(self._process.stdout.read(int(headers[b"Content-Length"])))
            if message.get("id") == self._request_id:
                return message["result"]


def time_action_ms(action):
    time.sleep(KEYSTROKE_INTERVAL_SECONDS)
    start_time = time.perf_counter()
    action()
    return (time.perf_counter() - start_time) * 1000


def measure_latencies(editor, baseline_client, row):
    screen = ScreenGrid(editor.nvim)

    def press_and_wait(key, line):
        editor.type_keys(key)
        screen.process_redraws_until(lambda: screen.get_row_text(screen.cursor[0]) == line)

    def request_baseline():
        assert baseline_client.edit_and_request_completion(row, 0, "t")

    press_and_wait(f"{row + 1}Git", LINE)
    for _ in range(WARMUP_COUNT + KEYSTROKE_COUNT):
        # Each timed keystroke starts without ghost text, so that it requires a server response.
        press_and_wait("<Esc>0Di", "")
        editor_ms = time_action_ms(lambda: press_and_wait("t", LINE))
        yield editor_ms, time_action_ms(request_baseline)
        baseline_client.edit_and_request_completion(row, 1, "")


def main():
    print(
        f"{'editor':10} {'lines':>6} {'key to ghost':>13} {'server':>7} {'added':>6} {'added p95':>10}  (ms, medians)"
    )
    for executable in NVIM_EXECUTABLES:
        for function_count in (16, 4000):
            half_source = "".join(f"def scale_{n}(x):\n    return x * {n}\n\n" for n in range(function_count // 2))
            config = build_plugin_config(cmd=SERVER_COMMAND, settings={"statistics": False})
            environment = {**os.environ, "PYTHONPATH": str(REPOSITORY_ROOT)}
            with (
                tempfile.TemporaryDirectory() as directory,
                launch_neovim(executable, Path(directory), config) as editor,
                subprocess.Popen(
                    SERVER_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
                ) as process,
            ):
                file = Path(directory, "a.py")
                row = half_source.count("\n")
                editor.open_file(file, f"{half_source}\n\n{half_source}")
                editor.wait_for_state("ready")
                samples = list(measure_latencies(editor, BaselineClient(process, file), row))[WARMUP_COUNT:]
                total_ms, server_ms = zip(*samples, strict=True)
                process.kill()
            overhead_ms = [ms - median(server_ms) for ms in total_ms]
            p95_ms = quantiles(overhead_ms, n=20)[-1]
            columns = f"{median(total_ms):13.1f} {median(server_ms):7.1f} {median(overhead_ms):6.1f} {p95_ms:10.1f}"
            print(f"{executable:10} {2 * row + 2:6} {columns}")


if __name__ == "__main__":
    main()
