"""The generation stage: reads the engine's output for an automatic or an invoked request."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from fim_lsp.common.task_scope import TaskScope
from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.multiline import complete_multiline
from fim_lsp.completion.postprocess.confidence import TruncationCandidate
from fim_lsp.completion.postprocess.deduplication import postprocess_and_deduplicate
from fim_lsp.completion.postprocess.syntax_validation import SyntaxValidator
from fim_lsp.completion.postprocess.truncation import ConfidenceConfig, truncate_by_confidence
from fim_lsp.completion.stream import BranchPoint, CompletionStream
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.engine.protocol import Engine, FinishReason, GenerationRequest, RequestStats

# Each alternative adds latency to the response, so the number of attempts and their length are limited.
MAX_ALTERNATIVE_ATTEMPTS = 4
ALTERNATIVE_MAX_TOKENS = 48
MIN_BRANCH_PROBABILITY_RATIO = 0.01


@dataclass(frozen=True)
class GenerationOutput:
    # The main completion, then the alternatives.
    candidates: list[CompletionCandidate]
    # That of the main completion. None if its stream was closed before the engine finished.
    finish_reason: FinishReason | None
    truncation_candidates: Sequence[TruncationCandidate] = ()


class CandidateGenerator:
    """Generates the candidates of one completion request."""

    def __init__(
        self, engine: Engine, window: PromptWindow, request: GenerationRequest, validator: SyntaxValidator
    ) -> None:
        self._engine = engine
        self._window = window
        self._request = request
        self._validator = validator
        self._streams: list[CompletionStream] = []
        self._alternative_tasks: dict[BranchPoint, asyncio.Task[CompletionCandidate | None]] = {}

    def get_request_stats(self) -> list[RequestStats]:
        return [stream.stats for stream in self._streams if stream.stats]

    async def generate_automatic(self, config: ConfidenceConfig) -> GenerationOutput:
        async with self._open_stream(self._request) as stream:
            candidate, truncation_candidates = await truncate_by_confidence(
                stream, config, self._validator, allow_block=not self._request.single_line
            )
        return GenerationOutput([candidate], stream.finish_reason, truncation_candidates)

    async def generate_invoked(self, max_completion_count: int, early_alternative_count: int) -> GenerationOutput:
        """Return the main completion, then alternatives that branch at uncertain tokens of its first line.

        While the main completion is generated, so are the alternatives at the best `early_alternative_count` branch
        points so far, in the same forward passes. That count affects only the latency.
        """
        async with TaskScope() as scope:

            def start_early_alternatives(branch_points: list[BranchPoint]) -> None:
                self._run_alternatives(scope, _rank_branch_points(branch_points)[:early_alternative_count])

            request = replace(self._request, include_runner_up=max_completion_count > 1)
            async with self._open_stream(request, start_early_alternatives) as stream:
                candidates = [await complete_multiline(stream, self._validator)]

            branch_points = _rank_branch_points(stream.branch_points)
            for index, branch_point in enumerate(branch_points):
                missing_count = max_completion_count - len(postprocess_and_deduplicate(self._window, candidates))
                if missing_count == 0:
                    break
                self._run_alternatives(scope, branch_points[index : index + missing_count])
                if alternative := await self._alternative_tasks[branch_point]:
                    candidates.append(alternative)
        return GenerationOutput(candidates, stream.finish_reason)

    def _run_alternatives(self, scope: TaskScope, branch_points: list[BranchPoint]) -> None:
        """Start a task for each of `branch_points` that has none, and cancel all other unfinished tasks."""
        for branch_point, task in list(self._alternative_tasks.items()):
            if branch_point not in branch_points and task.cancel():
                del self._alternative_tasks[branch_point]
        for branch_point in branch_points:
            if branch_point not in self._alternative_tasks:
                self._alternative_tasks[branch_point] = scope.start_task(self._generate_alternative(branch_point))

    async def _generate_alternative(self, branch_point: BranchPoint) -> CompletionCandidate | None:
        """Return None if the alternative is incomplete, or has several lines and adds a syntax error."""
        request = replace(
            self._request,
            forced_prefix=branch_point.forced_prefix,
            token_healing=False,
            max_tokens=min(self._request.max_tokens, ALTERNATIVE_MAX_TOKENS),
        )
        async with self._open_stream(request) as stream:
            alternative = await stream.read_statement(multiline=self._window.allows_multiline)
        if not alternative.is_complete or stream.finish_reason is FinishReason.ABORT:
            return None
        is_single_line = "\n" not in alternative.text.strip()
        return alternative if is_single_line or self._validator.is_syntax_valid(alternative) else None

    @asynccontextmanager
    async def _open_stream(
        self, request: GenerationRequest, on_branch_points: Callable[[list[BranchPoint]], None] | None = None
    ) -> AsyncIterator[CompletionStream]:
        """Submit `request`. Leaving the context aborts the generation."""
        async with aclosing(self._engine.generate(request)) as engine_outputs:
            stream = CompletionStream(self._window, engine_outputs, self._request.forced_prefix, on_branch_points)
            self._streams.append(stream)
            yield stream


def _rank_branch_points(branch_points: list[BranchPoint]) -> list[BranchPoint]:
    """Return the branch points at which to attempt an alternative, best first."""
    best_points = sorted(branch_points, reverse=True)[:MAX_ALTERNATIVE_ATTEMPTS]
    return [point for point in best_points if point.probability_ratio >= MIN_BRANCH_PROBABILITY_RATIO]
