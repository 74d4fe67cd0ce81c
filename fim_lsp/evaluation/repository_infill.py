"""Infill trials from any repository: a span is masked, and the completion is scored against the original text."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from fim_lsp.common.errors import UserError
from fim_lsp.datasets.git_history import iterate_commit_additions
from fim_lsp.datasets.infill_spans import SPAN_KINDS, ParsedSource, sample_rest_of_line_spans
from fim_lsp.datasets.round_robin import interleave_iterators
from fim_lsp.evaluation.trial import InfillExample, Scores, Trial, extract_infilled_text
from fim_lsp.retrieval.preamble import get_preamble_lines
from fim_lsp.retrieval.project import MAX_EDIT_LINES, MAX_RECENT_EDITS
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.retrieval.source_files import iterate_source_files, read_source
from fim_lsp.syntax.errors import find_error_rows
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.tree import SyntaxTree

AFTER_EDITS_KIND = "after-edits"
TRIAL_KINDS = [*SPAN_KINDS, AFTER_EDITS_KIND]
# In a larger project, a random sample of this many files is parsed.
MAX_FILES = 500

# Keyed by path.
ParsedSources = dict[str, ParsedSource]


def build_repository_trials(directories: list[Path], kinds: list[str], sample_size: int, seed: int) -> list[Trial]:
    """Return up to `sample_size` trials for each of `kinds`, round-robin from `directories` and from their files."""
    sources_by_directory = {}
    for directory in directories:
        paths = [path for path, _ in iterate_source_files(directory)]
        sources_by_directory[directory.resolve()] = parse_sources(paths, random.Random(seed))
    trials = []
    for kind in kinds:
        iterators = [
            _iterate_examples(directory, sources, kind, random.Random(f"{seed} {kind}"))
            for directory, sources in sources_by_directory.items()
        ]
        for example in islice(interleave_iterators(iterators), sample_size):
            trials.append(Trial(example, partial(score_infill, example)))
    if not trials:
        raise UserError(
            f"There are no infill examples of kind {', '.join(kinds)} in {', '.join(map(str, directories))}."
        )
    return trials


def score_infill(example: InfillExample, completed_text: str) -> Scores:
    """Score `completed_text`, the entire document after the suggestion is accepted.

    Syntax is scored only if text was inserted and the original document has no syntax error.
    """
    infilled_text = extract_infilled_text(example, completed_text).strip()
    scores: Scores = {
        "exact": is_exact_match(example, completed_text),
        "similarity": Levenshtein.normalized_similarity(infilled_text, example.middle.strip()),
    }
    if infilled_text and _is_syntax_valid(example.path, example.original_text):
        has_syntax_error = not _is_syntax_valid(example.path, completed_text)
        scores["syntax errors"] = has_syntax_error
        if "\n" in infilled_text:
            scores["broken blocks"] = has_syntax_error
    return scores


def is_exact_match(example: InfillExample, completed_text: str) -> bool:
    """Compare `completed_text` with the original document, ignoring blank lines and trailing whitespace."""
    return _normalize_lines(completed_text) == _normalize_lines(example.original_text)


def make_preamble_filter(directory: Path) -> Callable[[InfillExample], bool]:
    """Return a predicate that rejects an example if the project preamble contains one of its masked lines."""
    preamble_lines = get_preamble_lines(directory)

    def is_absent_from_preamble(example: InfillExample) -> bool:
        line_prefix = example.prefix.rpartition("\n")[2]
        line_suffix = example.suffix.partition("\n")[0]
        masked_lines = (line_prefix + example.middle + line_suffix).split("\n")
        return preamble_lines.isdisjoint(line.strip() for line in masked_lines)

    return is_absent_from_preamble


def parse_sources(paths: list[str], rng: random.Random) -> ParsedSources:
    """Parse up to MAX_FILES of `paths` in random order. Files with no syntax tree are omitted."""
    sources = {}
    for path in rng.sample(paths, min(len(paths), MAX_FILES)):
        text = read_source(path)
        if root := SyntaxTree(detect_language(path)).parse_text(text):
            sources[path] = ParsedSource(text.encode(), root)
    return sources


def _iterate_examples(
    directory: Path, sources: ParsedSources, kind: str, rng: random.Random
) -> Iterator[InfillExample]:
    if kind == AFTER_EDITS_KIND:
        examples = _iterate_after_edits_examples(directory, sources, rng)
    else:
        examples = _iterate_span_examples(sources, kind, rng)
    return filter(make_preamble_filter(directory), examples)


def _iterate_span_examples(sources: ParsedSources, kind: str, rng: random.Random) -> Iterator[InfillExample]:
    span_kind = SPAN_KINDS[kind]
    project_names: set[bytes] = set()
    if kind == "foreign-name":
        for source in sources.values():
            project_names |= source.defined_names

    def sample_file_examples(path: str, source: ParsedSource) -> Iterator[InfillExample]:
        spans = list(span_kind.find_spans(source, rng, project_names))
        # Not a generator function: the seeded sample depends on all files being shuffled before iteration starts.
        shuffled_spans = rng.sample(spans, len(spans))
        return (
            InfillExample(kind, path, *source.split_at_span(span), span_kind.is_single_line) for span in shuffled_spans
        )

    return interleave_iterators([sample_file_examples(path, source) for path, source in sources.items()])


def _iterate_after_edits_examples(
    directory: Path, sources: ParsedSources, rng: random.Random
) -> Iterator[InfillExample]:
    """Mask a span in the last addition of a small commit, and use its other additions as the recent edits.

    Only additions that are still in the current files are used.
    """
    commits = [additions for additions in iterate_commit_additions(directory) if len(additions) <= MAX_RECENT_EDITS]
    for additions in rng.sample(commits, len(commits)):
        usable_additions = [addition for addition in additions if _is_usable_addition(addition, sources)]
        if len(usable_additions) < 2:
            continue
        last_addition, *earlier_additions = reversed(usable_additions)
        source = sources[last_addition.path]
        added_bytes = last_addition.text.encode()
        start = source.text.index(added_bytes)
        added_offsets = range(start, start + len(added_bytes))
        spans = [span for span in sample_rest_of_line_spans(source, rng, set()) if span[0] in added_offsets]
        if spans:
            yield InfillExample(
                AFTER_EDITS_KIND,
                last_addition.path,
                *source.split_at_span(spans[0]),
                is_single_line=True,
                recent_edits=tuple(earlier_additions),
            )


def _is_usable_addition(addition: Snippet, sources: ParsedSources) -> bool:
    """Return whether `addition` is not blank, has at most MAX_EDIT_LINES lines, and occurs exactly once in its file."""
    if not addition.text.strip() or addition.text.count("\n") > MAX_EDIT_LINES:
        return False
    return addition.path in sources and sources[addition.path].text.count(addition.text.encode()) == 1


def _normalize_lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.split("\n") if line.strip()]


def _is_syntax_valid(path: str, text: str) -> bool:
    return find_error_rows(SyntaxTree(detect_language(path)), text) == []
