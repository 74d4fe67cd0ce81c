"""Sequences of infill examples on nearby lines, in typing order.

The examples of a sequence share a prompt prefix, so all but the first hit the prefix cache.
"""

import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from fim_lsp.common.errors import UserError
from fim_lsp.completion.context import CompletionContext
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.infill_spans import ParsedSource, Span, sample_rest_of_line_spans
from fim_lsp.datasets.round_robin import interleave_iterators
from fim_lsp.engine.protocol import Engine
from fim_lsp.evaluation.repository_infill import is_exact_match, make_preamble_filter, parse_sources
from fim_lsp.evaluation.trial import InfillExample
from fim_lsp.retrieval.project import Project

EXAMPLES_PER_SEQUENCE = 5
MAX_LINES_PER_SEQUENCE = 8

InfillSequence = list[InfillExample]


def sample_infill_sequences(workspace: Path, paths: list[str], example_count: int, seed: int) -> list[InfillSequence]:
    """Return sequences with up to `example_count` examples in total, round-robin from `paths`."""
    rng = random.Random(seed)
    preamble_filter = make_preamble_filter(workspace)
    iterators = [_iterate_file_sequences(path, source, rng) for path, source in parse_sources(paths, rng).items()]
    sequences = []
    remaining_count = example_count
    for sequence in interleave_iterators(iterators):
        examples = list(islice(filter(preamble_filter, sequence), remaining_count))
        if examples:
            sequences.append(examples)
        remaining_count -= len(examples)
        if remaining_count == 0:
            break
    if not sequences:
        raise UserError("The held-out files have no lines of code to evaluate on.")
    return sequences


async def evaluate_exact_matches(
    sequence: InfillSequence, engine: Engine, settings: Settings, project: Project
) -> list[bool]:
    """Return whether each example is completed exactly by an automatic request with `min_probability` 0."""
    settings = replace(settings, min_probability=0, blocks=False, comments=True)
    pipeline = CompletionPipeline(engine, settings, sequence[0].path, project=project)
    exact_matches = []
    for example in sequence:
        suggestion = (await pipeline.complete(CompletionContext(example.prefix, example.suffix))).completion
        completed_text = "".join(suggestion.apply_to_text(example.prefix, example.suffix)) if suggestion else ""
        exact_matches.append(is_exact_match(example, completed_text))
    return exact_matches


def _iterate_file_sequences(path: str, source: ParsedSource, rng: random.Random) -> Iterator[InfillSequence]:
    """Yield sequences in which each example's suffix omits the later lines of its sequence."""
    groups = _group_nearby_spans(source, sample_rest_of_line_spans(source, rng, set()))
    # Longest first, because the first example accounts for most of the cost of a sequence.
    for group in sorted(rng.sample(groups, len(groups)), key=len, reverse=True):
        _, last_span_end = group[-1]
        _, last_line_end = source.get_line_span(last_span_end)
        suffix = source.text[last_line_end:].decode()
        sequence = []
        for span in group:
            prefix, middle, _ = source.split_at_span(span)
            sequence.append(InfillExample("passage", path, prefix, middle, suffix, is_single_line=True))
        yield sequence


def _group_nearby_spans(source: ParsedSource, spans: Iterable[Span]) -> list[list[Span]]:
    """Group consecutive `spans`, up to EXAMPLES_PER_SEQUENCE spans within MAX_LINES_PER_SEQUENCE lines."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and len(groups[-1]) < EXAMPLES_PER_SEQUENCE:
            group_start, _ = groups[-1][0]
            if source.text.count(b"\n", group_start, span[0]) < MAX_LINES_PER_SEQUENCE:
                groups[-1].append(span)
                continue
        groups.append([span])
    return groups
