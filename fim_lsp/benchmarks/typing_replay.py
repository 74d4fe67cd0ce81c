"""A simulated user who retypes a sample and accepts each correct suggestion. docs/performance.md has the method."""

import random
import re
import string
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Protocol

from fim_lsp.datasets.replay_samples import ReplaySample
from fim_lsp.syntax.lines import get_indentation

AUTO_CLOSING_PAIRS = {"(": ")", "[": "]", "{": "}", '"': '"', "'": "'", "`": "`"}
QUOTES = "\"'`"
TYPO_RATE = 0.05
MIN_ACCEPTED_WORD_LENGTH = 3


@dataclass(frozen=True)
class TimedCompletion:
    latency_ms: float
    # The text from the start of the cursor's line to the end of the suggestion, or "" if there is no suggestion.
    line: str = ""
    # The number of characters after the cursor that the suggestion replaces.
    replaced_suffix_length: int = 0


class CompletionClient(Protocol):
    def open_sample(self, sample: ReplaySample, prefix: str) -> None:
        """Open a document whose text is `prefix + sample.text_below`."""

    def request_completion(self, prefix: str, suffix: str, *, accepted: bool) -> TimedCompletion:
        """Complete between `prefix` and `suffix`. `accepted` is true if the last keystroke accepted a suggestion."""


@dataclass
class ReplayCounters:
    # Keyed by request kind: see `PERCENTILES_BY_REQUEST_KIND` in metrics.py.
    latencies_ms: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    character_count: int = 0
    keystroke_count: int = 0
    shown_count: int = 0
    correct_count: int = 0
    accepted_lengths: list[int] = field(default_factory=list)


class TypingSimulator:
    """Retypes samples through `client`, with `pause_seconds` before each request.

    With `simulate_human`, the editor auto-closes brackets and quotes, and the user makes typos and moves the cursor
    up one line at the end of each sample.
    """

    def __init__(self, client: CompletionClient, pause_seconds: float, *, simulate_human: bool = False) -> None:
        self.counters = ReplayCounters()
        self._client = client
        self._pause_seconds = pause_seconds
        self._simulate_human = simulate_human
        self._random = random.Random(0)
        self._last_line_prefix = ""
        self._last_completion = TimedCompletion(0)
        # The original text, from the start of the cursor's line onwards.
        self._expected_text = ""

    def replay_sample(self, sample: ReplaySample) -> None:
        first_line, second_line = sample.lines
        self._client.open_sample(sample, sample.text_above + get_indentation(first_line))
        self._expected_text = f"{first_line}\n{second_line}{sample.text_below}"
        self._type_line(sample.text_above, first_line, sample.text_below, "jump")
        self._expected_text = second_line + sample.text_below
        self._type_line(sample.text_above + first_line + "\n", second_line, sample.text_below, "line")
        self.counters.character_count += len(first_line.lstrip()) + 1 + len(second_line.lstrip())
        self.counters.keystroke_count += 1  # Enter
        if self._simulate_human:
            self._expected_text = first_line
            self._measure_request("move", sample.text_above, first_line, "\n" + second_line + sample.text_below)

    def _type_line(self, text_above: str, expected_line: str, text_below: str, request_kind: str) -> None:
        """Type `expected_line`. `request_kind` applies to the first request, before any keystroke."""
        line_prefix = get_indentation(expected_line)
        auto_closed = ""
        self._last_completion = TimedCompletion(0)
        while True:
            completion = self._measure_request(request_kind, text_above, line_prefix, auto_closed + text_below)
            if line_prefix == expected_line:
                return
            self.counters.keystroke_count += 1

            accepted_line = _accept_correct_text(completion.line.partition("\n")[0], line_prefix, expected_line)
            if accepted_line:
                self.counters.accepted_lengths.append(len(accepted_line) - len(line_prefix))
                if accepted_line == completion.line:
                    auto_closed = auto_closed[completion.replaced_suffix_length :]
                line_prefix = accepted_line
                request_kind = "accept"
                continue

            character = expected_line[len(line_prefix)]
            request_kind = "key"
            if self._simulate_human and character.isalpha() and self._random.random() < TYPO_RATE:
                # Type an incorrect letter, then delete it.
                typo = self._random.choice(string.ascii_lowercase.replace(character, ""))
                self._measure_request("key", text_above, line_prefix + typo, auto_closed + text_below)
                self._measure_request("key", text_above, line_prefix, auto_closed + text_below)
                self.counters.keystroke_count += 2
            is_quote_after_word = character in QUOTES and line_prefix[-1:].isalnum()
            if auto_closed.startswith(character):
                auto_closed = auto_closed[1:]
            elif self._simulate_human and character in AUTO_CLOSING_PAIRS and not is_quote_after_word:
                auto_closed = AUTO_CLOSING_PAIRS[character] + auto_closed
            line_prefix += character

    def _measure_request(self, request_kind: str, text_above: str, line_prefix: str, suffix: str) -> TimedCompletion:
        """Request a completion, and record its latency and correctness in `counters`."""
        time.sleep(self._pause_seconds)
        accepted = request_kind == "accept"
        completion = self._client.request_completion(text_above + line_prefix, suffix, accepted=accepted)

        last_line = self._last_completion.line
        is_typed_through = last_line.startswith(line_prefix) and len(line_prefix) > len(self._last_line_prefix)
        if accepted:
            request_kind = "line"
        elif request_kind == "key" and is_typed_through:
            request_kind = "typed through"
        elif request_kind == "key" and not completion.line:
            request_kind = "key, empty"
        self.counters.latencies_ms[request_kind].append(completion.latency_ms)
        if completion.line and completion.line != last_line:
            self.counters.shown_count += 1
            if self._expected_text.startswith(completion.line):
                self.counters.correct_count += 1
        self._last_completion = completion
        self._last_line_prefix = line_prefix
        return completion


def _accept_correct_text(suggested_line: str, line_prefix: str, expected_line: str) -> str:
    """Return the line after accepting all of `suggested_line`, or else its next word. Empty if neither is correct."""
    if len(suggested_line) > len(line_prefix) and expected_line.startswith(suggested_line):
        return suggested_line
    if not suggested_line.startswith(line_prefix):
        return ""
    word = re.match(r"\W*\w+", suggested_line[len(line_prefix) :])
    if word and len(word[0]) >= MIN_ACCEPTED_WORD_LENGTH and expected_line.startswith(line_prefix + word[0]):
        return line_prefix + word[0]
    return ""
