"""Time next-edit suggestions through the real server, and measure their effect on keystroke latency.

python -m scripts.time_next_edits REPO...

The end of each changed line is retyped in two clients, one of which has `follow_ups` disabled. The pause before every
third keystroke is long enough for a next-edit search to start, so that the keystroke arrives during the search.
"""

import sys
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.datasets.next_edit_cases import sample_next_edit_cases

CASE_COUNT = 36
SEED = 1
KEYSTROKE_COUNT = 9
KEYSTROKE_INTERVAL_SECONDS = 0.12
PAUSE_SECONDS = 0.45
IDLE_SECONDS = 1.5
SUGGESTION_TIMEOUT_SECONDS = 1.5
AFTER_PAUSE = "keystroke after a pause"
WITHOUT_PAUSE = "other keystroke"


def is_response_or_edit_suggestion(message):
    return "id" in message or (message.get("params") or {}).get("edit")


def replay_case(client, case, latencies):
    """Retype the end of the changed line of `case`, and append to the lists of seconds in `latencies`."""
    change = case.change
    uri = Path(case.snapshot.document_id).as_uri()
    row = change.row
    lines = case.snapshot.lines
    client.open_document(uri, "\n".join([*lines[:row], change.old_line, *lines[row + 1 :]]))
    client.move_cursor(uri, (row, len(change.old_line)))
    time.sleep(IDLE_SECONDS)
    start_column = max(0, len(change.new_line) - KEYSTROKE_COUNT)
    client.change_document(uri, (row, 0), (row, len(change.old_line)), change.new_line[:start_column])
    for column in range(start_column, len(change.new_line)):
        is_after_pause = (column - start_column) % 3 == 2
        time.sleep(PAUSE_SECONDS if is_after_pause else KEYSTROKE_INTERVAL_SECONDS)
        keystroke_time = time.perf_counter()
        client.change_document(uri, (row, column), (row, column), change.new_line[column])
        client.wait_for_items(client.request_inline_completion(uri, (row, column + 1)))
        latencies[AFTER_PAUSE if is_after_pause else WITHOUT_PAUSE].append(time.perf_counter() - keystroke_time)

    client.received.clear()
    # The client has no read timeout, so the response to this request ends the wait if no suggestion arrives.
    timer = threading.Timer(SUGGESTION_TIMEOUT_SECONDS, client.send_request, ["fim-lsp/none", {}])
    timer.start()
    if "id" not in client.wait_for_message(is_response_or_edit_suggestion):
        latencies["edit suggestion"].append(time.perf_counter() - keystroke_time)
        client.wait_for_message(lambda message: "id" in message)
    timer.join()
    client.send_notification("textDocument/didClose", {"textDocument": {"uri": uri}})


def print_latencies(client_name, latencies):
    all_keystrokes = latencies[AFTER_PAUSE] + latencies[WITHOUT_PAUSE]
    for kind, durations in (latencies | {"all keystrokes": all_keystrokes}).items():
        median_ms, p95_ms, max_ms = 1000 * np.percentile(durations, [50, 95, 100])
        mean_ms = 1000 * np.mean(durations)
        label = f"{client_name}, {kind} (n={len(durations)})"
        print(f"{label}: median {median_ms:.1f}, mean {mean_ms:.1f}, p95 {p95_ms:.0f}, max {max_ms:.0f} ms")


def main(*repositories):
    with LspClient() as enabled_client, LspClient() as disabled_client:
        clients = {"on": enabled_client, "off": disabled_client}
        latencies_by_client = {name: defaultdict(list) for name in clients}
        for name, client in clients.items():
            settings = {"follow_ups": name == "on", "statistics": False}
            client.initialize(settings, capabilities={"experimental": {"fimLspFollowUps": True}})
            client.wait_for_message(lambda message: "Ready: " in str(message))
        client_order = list(clients)
        for case in sample_next_edit_cases(list(map(Path, repositories)), CASE_COUNT, SEED):
            for name in client_order:
                replay_case(clients[name], case, latencies_by_client[name])
            client_order.reverse()
    for name, latencies in latencies_by_client.items():
        print_latencies(name, latencies)


if __name__ == "__main__":
    main(*sys.argv[1:])
