"""The completion for an automatic request: a confident block, or else the longest confident part of one line."""

from collections.abc import Callable
from dataclasses import dataclass

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.confidence import (
    TruncationCandidate,
    build_truncation_candidate,
    list_truncation_candidates,
)
from fim_lsp.completion.postprocess.stop_rules import is_block_start
from fim_lsp.completion.postprocess.syntax_validation import SyntaxValidator
from fim_lsp.completion.stream import CompletionStream

# Blocks have their own minimum, since a wrong block takes longer to read than a wrong line.
MIN_BLOCK_PROBABILITY = 0.5


@dataclass(frozen=True)
class ConfidenceConfig:
    # Selects the calibration weights.
    model_name: str
    min_probability: float
    # Whether an identifier occurs in the prompt or near the cursor.
    is_known_identifier: Callable[[str], bool]


async def truncate_by_confidence(
    stream: CompletionStream, config: ConfidenceConfig, validator: SyntaxValidator, *, allow_block: bool
) -> tuple[CompletionCandidate, list[TruncationCandidate]]:
    """Return the completion, and the truncation candidates of its first line.

    If no candidate reaches `config.min_probability`, the completion adds nothing to the line prefix.
    """
    first_line = await stream.read_statement(multiline=False)
    candidates = list_truncation_candidates(stream, first_line, config.is_known_identifier)

    if (
        allow_block
        and _meets_block_threshold(candidates[0], config)
        and is_block_start(stream.raw_completion, first_line.text)
    ):
        block = await stream.read_statement(multiline=True)
        if block.text.strip() != first_line.text.strip():
            block_candidate = build_truncation_candidate(stream, block, config.is_known_identifier)
            if _meets_block_threshold(block_candidate, config) and validator.is_syntax_valid(block):
                return block, candidates

    for candidate in candidates:
        if candidate.estimate_probability(config.model_name) >= config.min_probability:
            return candidate.completion, candidates
    return CompletionCandidate(stream.raw_completion.window.line_prefix, is_complete=False), candidates


def _meets_block_threshold(candidate: TruncationCandidate, config: ConfidenceConfig) -> bool:
    min_probability = max(config.min_probability, MIN_BLOCK_PROBABILITY)
    return candidate.completion.is_complete and candidate.estimate_probability(config.model_name) >= min_probability
