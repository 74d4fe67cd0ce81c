"""Four editors type concurrently, with cancellations, opens and closes, through real servers and an engine daemon.

python -m tests.soak 100000          # a fake model that echoes its prompt
python -m tests.soak 3000 --real     # the default model

It fails on a hang, a completion that is stale or belongs to another editor, an invalid range, a request without
exactly one response, a logged error, or memory or latency that grows after the warm-up.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from statistics import median

import psutil

from fim_lsp.benchmarks.lsp_client import SERVER_COMMAND, LspClient
from fim_lsp.engine.daemon.address import stop_daemons
from tests.fakes.echo_engine import ECHO_SERVER_COMMAND, get_expected_echo
from tests.support.engines import list_engine_processes

EDITOR_COUNT = 4
OPEN_DOCUMENT_COUNT = 3
MAX_DOCUMENT_KEYSTROKES = 150
PHASE_COUNT = 4
BACKSPACE_PROBABILITY = 0.05
SWITCH_PROBABILITY = 0.02
CANCEL_PROBABILITY = 0.1
SUPERSEDE_PROBABILITY = 0.1
HANG_TIMEOUT_SECONDS = 120
MAX_MEMORY_GROWTH_MB = 30
MAX_LATENCY_RATIO = 1.5
# Most latencies are about one scheduler time slice, because the editors, servers and engine share the cores.
JITTER_MS = 3
# This size fills in the first phase. The default takes about 6,000 keystrokes to fill, which would look like a leak.
PREFIX_CACHE_MB = 32
LINES = ["total = sum(item.price for item in basket)", "label = 'größe 你好' + str(total)", "print(total, label)"]


@dataclass
class PhaseMetrics:
    median_latency_ms: float
    memory_mb: float


@dataclass
class SoakResult:
    phases: list[PhaseMetrics]
    errors: list[str]
    engine_count: int
    # For each editor, the number of responses with at least one item.
    suggestion_counts: list[int]


class SimulatedDocument:
    """The cursor is at the end of the second-to-last line."""

    def __init__(self, editor_index, document_index):
        self.marker = f"owner{editor_index}doc{document_index}"
        self.uri = f"file:///soak/{editor_index}/{document_index}.py"
        self.lines = [f"{self.marker} = basket = []", "", ""]
        self.keystroke_count = 0

    @property
    def cursor(self):
        return len(self.lines) - 2, len(self.lines[-2])

    @property
    def is_full(self):
        return self.keystroke_count > MAX_DOCUMENT_KEYSTROKES

    def send_keystroke(self, client, generator):
        row, column = self.cursor
        line = self.lines[-2]
        self.keystroke_count += 1
        if line and generator.random() < BACKSPACE_PROBABILITY:
            self.lines[-2] = line[:-1]
            client.change_document(self.uri, (row, column - 1), (row, column), "")
            return
        character = (LINES[row % len(LINES)] + "\n")[column]
        self.lines[-2:-1] = (line + character).split("\n")
        client.change_document(self.uri, (row, column), (row, column), character)


class SimulatedEditor:
    def __init__(self, index, use_real_model):
        self.index = index
        self._use_real_model = use_real_model
        self._generator = random.Random(index)
        self.client = LspClient(SERVER_COMMAND if use_real_model else ECHO_SERVER_COMMAND)
        self.client.initialize({"statistics": False, "prompt_cache_mb": PREFIX_CACHE_MB})
        self.client.wait_for_message(lambda message: "Ready: " in str(message))
        self._documents = []
        self._opened_count = 0
        self._pending_request_ids = set()
        self.latencies = []
        self.suggestion_count = 0
        self.errors = []
        self.last_response_time = time.monotonic()

    def type_keystrokes(self, keystroke_count):
        try:
            document = None
            for remaining_count in reversed(range(keystroke_count)):
                if document is None or self._generator.random() < SWITCH_PROBABILITY or document.is_full:
                    document = self._switch_document()
                # The last request is always awaited.
                self._type_and_request(document, self._generator.random() if remaining_count else 1)
            while self._pending_request_ids:
                self.client.wait_for_response(self._pending_request_ids.pop())
        except Exception as error:
            self.errors.append(repr(error))

    def _switch_document(self):
        for document in [document for document in self._documents if document.is_full]:
            self._documents.remove(document)
            self.client.send_notification("textDocument/didClose", {"textDocument": {"uri": document.uri}})
        while len(self._documents) < OPEN_DOCUMENT_COUNT:
            self._opened_count += 1
            document = SimulatedDocument(self.index, self._opened_count)
            self._documents.append(document)
            self.client.open_document(document.uri, "\n".join(document.lines), "python")
        document = self._generator.choice(self._documents)
        self.client.move_cursor(document.uri, document.cursor)
        return document

    def _type_and_request(self, document, random_value):
        """`random_value` (0 to 1) selects whether the request is cancelled, superseded or awaited."""
        start_time = time.perf_counter()
        document.send_keystroke(self.client, self._generator)
        request_id = self.client.request_inline_completion(document.uri, document.cursor)
        if random_value < CANCEL_PROBABILITY:
            self.client.send_notification("$/cancelRequest", {"id": request_id})
        if random_value < CANCEL_PROBABILITY + SUPERSEDE_PROBABILITY:
            self._pending_request_ids.add(request_id)
            return
        items = self.client.wait_for_items(request_id)
        self.latencies.append(time.perf_counter() - start_time)
        self.last_response_time = time.monotonic()
        if items:
            self.suggestion_count += 1
        for item in items:
            self._check_item(document, item)
        for message in self.client.received:
            if "method" not in message:
                assert message["id"] in self._pending_request_ids, f"duplicate response: {message}"
                self._pending_request_ids.remove(message["id"])
            assert (message.get("params") or {}).get("type") != 1, f"logged error: {message}"
        self.client.received.clear()

    def _check_item(self, document, item):
        row, column = document.cursor
        start = item["range"]["start"]
        end = item["range"]["end"]
        assert start["line"] == end["line"] == row and start["character"] <= end["character"] == column, item
        assert set(re.findall(r"owner(\d)doc", item["insertText"])) <= {str(self.index)}, item
        if self._use_real_model:
            return
        line_prefix = document.lines[-2]
        # After a backspace, the completion that was generated for a longer line prefix may still be valid.
        extended_line = line_prefix + item["insertText"]
        possible_prefixes = [extended_line[:length] for length in range(len(extended_line))]
        expected_lines = {prefix + get_expected_echo(document.marker, prefix) for prefix in possible_prefixes}
        assert line_prefix[: start["character"]] + item["insertText"] in expected_lines, (line_prefix, item)


def measure_memory_mb(editors):
    processes = [psutil.Process(editor.client.process.pid) for editor in editors] + list_engine_processes()
    return sum(process.memory_info().rss for process in processes) / 1e6


def run_phase(editors, keystrokes_per_editor):
    threads = []
    for editor in editors:
        editor.latencies = []
        editor.last_response_time = time.monotonic()
        thread = threading.Thread(target=editor.type_keystrokes, args=[keystrokes_per_editor], daemon=True)
        thread.start()
        threads.append(thread)
    for editor, thread in zip(editors, threads, strict=True):
        while thread.is_alive():
            thread.join(1)
            if time.monotonic() - editor.last_response_time >= HANG_TIMEOUT_SECONDS:
                raise TimeoutError(f"Editor {editor.index} got no response for {HANG_TIMEOUT_SECONDS} s.")


def run_soak(keystroke_count, use_real_model):
    """Type `keystroke_count` keystrokes in total. It stops after the first phase with an error."""
    editors = [SimulatedEditor(index, use_real_model) for index in range(EDITOR_COUNT)]
    phases = []
    errors = []
    try:
        for phase_number in range(1, PHASE_COUNT + 1):
            run_phase(editors, keystroke_count // PHASE_COUNT // EDITOR_COUNT)
            errors = [error for editor in editors for error in editor.errors]
            if errors:
                break
            latency_ms = 1000 * median(latency for editor in editors for latency in editor.latencies)
            memory_mb = measure_memory_mb(editors)
            phases.append(PhaseMetrics(latency_ms, memory_mb))
            typed_count = phase_number * keystroke_count // PHASE_COUNT
            print(f"After {typed_count:,} keystrokes: median {latency_ms:.1f} ms, {memory_mb:,.0f} MB")
        suggestion_counts = [editor.suggestion_count for editor in editors]
        return SoakResult(phases, errors, len(list_engine_processes()), suggestion_counts)
    finally:
        for editor in editors:
            editor.client.process.kill()
            editor.client.process.communicate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keystroke_count", type=int)
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as runtime_directory:
        os.environ["XDG_RUNTIME_DIR"] = runtime_directory
        try:
            result = run_soak(options.keystroke_count, options.real)
        finally:
            stop_daemons()
    if result.errors:
        sys.exit("\n".join(result.errors))
    if result.engine_count != 1:
        sys.exit(f"Expected 1 engine process, found {result.engine_count}.")
    if min(result.suggestion_counts) <= options.keystroke_count / EDITOR_COUNT / 10:
        sys.exit(f"An editor got a suggestion for at most 10% of its keystrokes: {result.suggestion_counts}.")
    baseline = result.phases[1]
    final = result.phases[-1]
    has_memory_grown = final.memory_mb > baseline.memory_mb + MAX_MEMORY_GROWTH_MB
    has_latency_grown = final.median_latency_ms > MAX_LATENCY_RATIO * baseline.median_latency_ms + JITTER_MS
    if has_memory_grown or has_latency_grown:
        sys.exit(f"Memory or latency has grown from {baseline} to {final}.")


if __name__ == "__main__":
    main()
