"""A baseline that reproduces llama.vim's request policy against a llama-server that the user started.

Where llama.vim's behavior cannot be reproduced exactly, the approximation favors the baseline.
"""

import json
import time
from collections import deque
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from fim_lsp.benchmarks.typing_replay import TimedCompletion
from fim_lsp.common.errors import UserError
from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.syntax.lines import get_indentation

PREFIX_LINE_COUNT = 256
SUFFIX_LINE_COUNT = 64
MAX_TYPE_THROUGH_LENGTH = 128
CHUNK_LINE_COUNT = 33
REQUEST_TIMEOUT_SECONDS = 120
SAMPLING_PARAMETERS = {
    "n_predict": 128,
    "t_max_predict_ms": 250,
    "cache_prompt": True,
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "seed": 0,
    "response_fields": ["content"],
}


class LlamaVimBaseline:
    """A `CompletionClient` that sends chunks of up to `chunk_count` previously opened samples as extra context.

    llama.vim prefetches the completion that follows an accept, so `head_start_ms` is subtracted from that latency.
    """

    def __init__(self, url: str, head_start_ms: float, chunk_count: int) -> None:
        self._url = url.rstrip("/")
        self._head_start_ms = head_start_ms
        self._opener = build_opener(ProxyHandler({}))
        # Keyed by (prefix, suffix).
        self._completion_cache: dict[tuple[str, str], str] = {}
        self._recent_samples: deque[ReplaySample] = deque(maxlen=chunk_count)
        self._context_chunks: list[dict[str, str]] = []
        # Warms the server up, and fails early if it is unreachable.
        self._request_infill("", "x = ", "\n")

    def open_sample(self, sample: ReplaySample, prefix: str) -> None:
        self._completion_cache.clear()
        self._context_chunks = [
            {"filename": Path(recent.path).name, "text": _extract_chunk(recent)}
            for recent in self._recent_samples
            if recent.directory == sample.directory and recent.path != sample.path
        ]
        self._recent_samples.append(sample)
        # llama.vim prefills the chunks while the user is idle.
        prefill_body = {
            "input_prefix": "",
            "input_suffix": "",
            "prompt": "",
            "n_predict": 0,
            "input_extra": self._context_chunks,
        }
        self._post_json("/infill", SAMPLING_PARAMETERS | prefill_body, "content")

    def request_completion(self, prefix: str, suffix: str, *, accepted: bool) -> TimedCompletion:
        text_above, newline, line_prefix = prefix.rpartition("\n")
        sent_line_prefix = line_prefix if line_prefix.strip() else ""
        sent_prefix = text_above + newline + sent_line_prefix
        latency_ms = 0.0
        content = self._find_cached_completion(sent_prefix, suffix)
        if content is None:
            start_time = time.perf_counter()
            content = self._request_infill(text_above, sent_line_prefix, suffix)
            self._completion_cache[sent_prefix, suffix] = content
            latency_ms = (time.perf_counter() - start_time) * 1000
            if accepted:
                latency_ms = max(0.0, latency_ms - self._head_start_ms)

        first_line = content.partition("\n")[0].rstrip()
        # On a blank line the model generates the indentation. An incorrect indentation is not penalized.
        completed_line = line_prefix + (first_line if sent_line_prefix else first_line.lstrip())
        next_nonblank_line = next((line for line in suffix.split("\n")[1:] if line.strip()), "")
        if not first_line or completed_line == next_nonblank_line:
            return TimedCompletion(latency_ms)
        return TimedCompletion(latency_ms, completed_line)

    def time_greedy_completion(self, token_ids: list[int], output_token_count: int) -> dict[str, Any]:
        """Decode `output_token_count` tokens greedily, and return the timings that the server reports."""
        body = {
            "prompt": token_ids,
            "n_predict": output_token_count,
            "temperature": 0,
            "ignore_eos": True,
            "cache_prompt": False,
        }
        return self._post_json("/completion", body, "timings")

    def _find_cached_completion(self, prefix: str, suffix: str) -> str | None:
        """Return the remainder of a cached completion whose start the user has typed, or None."""
        for typed_length in range(min(MAX_TYPE_THROUGH_LENGTH, len(prefix)) + 1):
            offset = len(prefix) - typed_length
            content = self._completion_cache.get((prefix[:offset], suffix))
            if content is None or not content.startswith(prefix[offset:]):
                continue
            if typed_length == 0 or len(content) > typed_length:
                return content[typed_length:]
        return None

    def _request_infill(self, text_above: str, line_prefix: str, suffix: str) -> str:
        body = SAMPLING_PARAMETERS | {
            "input_prefix": "\n".join(text_above.split("\n")[-PREFIX_LINE_COUNT:]) + "\n",
            "prompt": line_prefix,
            "input_suffix": "\n".join(suffix.split("\n")[: SUFFIX_LINE_COUNT + 1]) + "\n",
            "input_extra": self._context_chunks,
            "n_indent": len(get_indentation(line_prefix)),
        }
        return self._post_json("/infill", body, "content")

    def _post_json(self, path: str, body: dict[str, Any], response_field: str) -> Any:
        try:
            request = Request(self._url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
            with self._opener.open(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
                return json.load(response)[response_field]
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"The request to the --peer server at {self._url} failed: {error}.") from error


def _extract_chunk(sample: ReplaySample) -> str:
    """Return the `CHUNK_LINE_COUNT` lines that are centered on `sample`."""
    lines = (sample.text_above + "\n".join(sample.lines) + sample.text_below).split("\n")
    start_row = sample.text_above.count("\n") - CHUNK_LINE_COUNT // 2
    return "\n".join(lines[start_row : start_row + CHUNK_LINE_COUNT]) + "\n"
