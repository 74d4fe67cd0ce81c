"""Accumulates the engine's text deltas, and reads no more of them than the caller needs."""

from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.replace_range import convert_indentation
from fim_lsp.completion.postprocess.stop_rules import find_stop_offset, find_truncation_offset
from fim_lsp.completion.raw_completion import RawCompletion
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.engine.protocol import FinishEvent, FinishReason, RequestStats, TextDelta


class BranchPoint(NamedTuple):
    """A token on the first line at which an alternative completion can take the runner-up."""

    # The runner-up's probability divided by that of the chosen token.
    probability_ratio: float
    # The engine's output up to that token, followed by the runner-up.
    forced_prefix: str


class CompletionStream:
    def __init__(
        self,
        window: PromptWindow,
        engine_outputs: AsyncIterator[TextDelta | FinishEvent],
        typed_forced_prefix: str,
        on_branch_points: Callable[[list[BranchPoint]], None] | None = None,
    ) -> None:
        """`typed_forced_prefix` is the part of the request's `forced_prefix` that is already in the document.

        `on_branch_points` is called with all the branch points so far whenever there is a new one.
        """
        self._on_branch_points = on_branch_points
        self._engine_outputs = engine_outputs
        # The start of the cursor's line, which the engine does not repeat in its output.
        self._unforced_line_prefix = window.line_prefix.removesuffix(typed_forced_prefix)
        # The text before its indentation is converted.
        self._text = self._unforced_line_prefix
        self.raw_completion = RawCompletion(window, self._text)
        self.finish_event: FinishEvent | None = None
        # After each delta: the length of `raw_completion.text`, and the probability of all of that text.
        self.cumulative_probabilities: list[tuple[int, float]] = []
        self.branch_points: list[BranchPoint] = []
        # The engine's counters at the last output that was read.
        self.stats: RequestStats | None = None

    @property
    def finish_reason(self) -> FinishReason | None:
        return self.finish_event.reason if self.finish_event else None

    @property
    def delta_count(self) -> int:
        return len(self.cumulative_probabilities)

    async def read_until(self, find_end_offset: Callable[[], int | None]) -> int | None:
        """Read deltas until `find_end_offset` returns an offset. Return None if generation finishes without one."""
        while True:
            if self.delta_count or self.finish_event:
                end_offset = find_end_offset()
                if end_offset is not None or self.finish_event:
                    return end_offset
            self._append_output(await anext(self._engine_outputs))

    async def read_statement(self, *, multiline: bool) -> CompletionCandidate:
        """Read to the end of the statement if `multiline`, otherwise to the end of the line."""
        end_offset = await self.read_until(
            lambda: find_stop_offset(self.raw_completion, multiline=multiline, is_finished=bool(self.finish_event))
        )
        text = self.raw_completion.text
        window = self.raw_completion.window
        if end_offset is not None and text[end_offset : end_offset + 1] == "\n" and window.is_before_statement:
            # The statement after the cursor moves to the next line and keeps its indentation.
            return CompletionCandidate(text[: end_offset + 1] + window.line_prefix, is_complete=True)
        if end_offset is None and self.finish_event and self.finish_event.reason is not FinishReason.STOP:
            truncation_offset = find_truncation_offset(self.raw_completion, self.finish_event)
            return CompletionCandidate(text[:truncation_offset], is_complete=False)
        return CompletionCandidate(text[:end_offset], is_complete=True)

    def get_cumulative_probability(self, offset: int) -> float:
        """Return the probability of the deltas that cover the text up to `offset`."""
        for text_length, probability in self.cumulative_probabilities:
            if text_length >= offset:
                return probability
        return self.cumulative_probabilities[-1][1] if self.cumulative_probabilities else 1.0

    def _append_output(self, output: TextDelta | FinishEvent) -> None:
        self.stats = output.stats or self.stats
        if isinstance(output, FinishEvent):
            self.finish_event = output
            return
        window = self.raw_completion.window
        is_on_first_line = "\n" not in self._text[len(window.line_prefix) :].lstrip()
        if output.runner_up_text and output.probability and is_on_first_line:
            probability_ratio = output.runner_up_probability / output.probability
            forced_prefix = self._text.removeprefix(self._unforced_line_prefix) + output.runner_up_text
            self.branch_points.append(BranchPoint(probability_ratio, forced_prefix))
            if self._on_branch_points:
                self._on_branch_points(self.branch_points)
        self._text += output.text.replace("\r", "")
        self.raw_completion = RawCompletion(window, convert_indentation(window, self._text))
        self.cumulative_probabilities.append((len(self.raw_completion.text), output.probability))
