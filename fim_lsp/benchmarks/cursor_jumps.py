"""Latency of the first keystroke after a cursor jump.

"landed" is a new position at which the cursor has been idle. "back" is a return to the previous sample's document.
"""

import time

from fim_lsp.benchmarks.fim_lsp_client import FimLspClient
from fim_lsp.benchmarks.typing_replay import ReplayCounters
from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.syntax.lines import get_indentation


class CursorJumpSimulator:
    def __init__(self, client: FimLspClient, pause_seconds: float, idle_seconds: float) -> None:
        self.counters = ReplayCounters()
        self._client = client
        self._pause_seconds = pause_seconds
        self._idle_seconds = idle_seconds
        self._previous_sample: ReplaySample | None = None
        self._previous_uri = ""

    def replay_sample(self, sample: ReplaySample) -> None:
        if self._previous_sample and self._previous_sample.path == sample.path:
            self._client.switch_to_document(self._previous_uri)
            self._client.close_document()
            self._previous_sample = None

        indentation = get_indentation(sample.lines[0])
        prefix = sample.text_above + indentation
        uri = self._client.open_additional_sample(sample, prefix)
        self._client.move_cursor(prefix)
        time.sleep(self._idle_seconds)
        self._measure_request("landed", sample, len(indentation) + 1)

        if self._previous_sample:
            self._client.switch_to_document(self._previous_uri)
            # The middle of the line is unlikely to be covered by a cached completion.
            line = self._previous_sample.lines[0]
            middle_column = (len(get_indentation(line)) + len(line)) // 2
            self._measure_request("back", self._previous_sample, middle_column)
            self._client.close_document()
        self._previous_sample = sample
        self._previous_uri = uri

    def _measure_request(self, request_kind: str, sample: ReplaySample, column: int) -> None:
        prefix = sample.text_above + sample.lines[0][:column]
        completion = self._client.request_completion(prefix, sample.text_below, accepted=False)
        if completion.line:
            self.counters.latencies_ms[request_kind].append(completion.latency_ms)
        time.sleep(self._pause_seconds)
