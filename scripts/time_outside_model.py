"""Time the server's overhead for each kind of request, with a fake engine that responds immediately.

python -m scripts.time_outside_model
"""

import argparse
import inspect
import subprocess
import time
from statistics import median

from fim_lsp.benchmarks.lsp_client import INVOKED, LspClient
from fim_lsp.lsp.next_edit_controller import NEXT_EDIT_DEBOUNCE_SECONDS
from tests.fakes.scripted_engine import build_server_command

TYPED_TEXT = "result = self._get_values(action, argument_strings)"


def time_requests(client, uri, prefix, suffix):
    """Return the ms for didOpen with the first request, a keystroke, an invoked request, and code actions."""
    row = prefix.count("\n")
    column = len(prefix.rpartition("\n")[2])

    def time_response(request_id):
        """Wait for the response. Return the ms since `start_time`, and reset `start_time`."""
        nonlocal start_time
        client.wait_for_response(request_id)
        elapsed_ms = 1000 * (time.perf_counter() - start_time)
        start_time = time.perf_counter()
        return elapsed_ms

    def time_keystroke(character):
        nonlocal column
        client.change_document(uri, (row, column), (row, column), character)
        column += 1
        return time_response(client.request_inline_completion(uri, (row, column)))

    start_time = time.perf_counter()
    client.open_document(uri, prefix + suffix)
    open_ms = time_response(client.request_inline_completion(uri, (row, column)))
    keystroke_ms = median(map(time_keystroke, TYPED_TEXT))
    invoked_ms = time_response(client.request_inline_completion(uri, (row, column), INVOKED))

    # Code actions are timed after a change to another line.
    client.change_document(uri, (0, 0), (0, 0), "x")
    time.sleep(3 * NEXT_EDIT_DEBOUNCE_SECONDS)
    start_time = time.perf_counter()
    time_keystroke(" ")
    position = {"line": row, "character": column}
    params = {"textDocument": {"uri": uri}, "range": {"start": position, "end": position}}
    params["context"] = {"diagnostics": []}
    code_action_ms = time_response(client.send_request("textDocument/codeAction", params))
    return open_ms, keystroke_ms, invoked_ms, code_action_ms


def build_documents():
    """Return each document's file extension, prefix and suffix, keyed by its description."""
    source_lines = inspect.getsource(argparse).splitlines(keepends=True)
    documents = {}
    for line_count in (5_000, 50_000, 200_000):
        lines = (source_lines * 100)[:line_count]
        middle_row = len(lines) // 2
        documents[f"{line_count:,} lines"] = ("py", "".join(lines[:middle_row]), "\n" + "".join(lines[middle_row:]))
    documents["one line of 3.2 MB"] = ("js", "var z=0;" * 200_000, " var z=0;" * 180_000)
    return documents


def main():
    print("file | didOpen and the first request | keystroke, median | invoked | code actions")
    for description, (extension, prefix, suffix) in build_documents().items():
        # The fake engine never predicts the next keystroke, so no request is served from the completion cache.
        with LspClient(build_server_command("Q(a, b)"), stderr=subprocess.DEVNULL) as client:
            client.initialize({"statistics": False}, capabilities={"textDocument": {"inlineCompletion": {}}})
            latencies_ms = time_requests(client, f"file:///timed/a.{extension}", prefix, suffix)
            print(description, *(f"{latency_ms:.1f} ms" for latency_ms in latencies_ms), sep=" | ")


if __name__ == "__main__":
    main()
