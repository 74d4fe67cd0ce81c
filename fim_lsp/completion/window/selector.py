"""Selects the prompt window. Its boundaries stay fixed while the user types, so the prefix cache keeps hitting."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.config.settings import Settings
from fim_lsp.privacy.redaction import CONTEXT_LENGTH
from fim_lsp.prompt.token_budget import estimate_token_count, find_end_of_first_tokens, find_start_of_last_tokens
from fim_lsp.retrieval.retriever import ContextRetriever, RetrievalQuery, are_snippets_current
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.syntax.boundaries import Outline
from fim_lsp.syntax.imports import extract_imported_names
from fim_lsp.syntax.languages import Language
from fim_lsp.syntax.lines import find_line_start
from fim_lsp.syntax.literals import find_literals
from fim_lsp.syntax.tree import SyntaxTree

# The fraction of a token budget by which a window boundary may move to reach a syntactic boundary.
BOUNDARY_TOLERANCE = 0.25
# The fraction of `prefix_tokens` that the header's imports, and its signatures, may each use.
HEADER_BUDGET_FRACTION = 0.15
# The prefix is selected again when it exceeds this multiple of `prefix_tokens` while the user types.
MAX_PREFIX_GROWTH = 3
# The same limit for when the suffix changes, which invalidates cached tokens anyway.
MAX_PREFIX_GROWTH_ON_MOVE = 1.5
MAX_CACHED_BOUNDS = 4
# Retrieved context is stale once the cursor is this many rows from where it was retrieved.
STALE_CONTEXT_ROW_DISTANCE = 4
_CLOSING_CHARACTERS_PATTERN = re.compile(r"""[\s)\]}>"'`;,:]{0,200}""")


class RefreshPolicy(Enum):
    """When to repeat retrieval for an unchanged window. New context makes the engine prefill the whole prompt.

    An index change is the end of indexing, or an edit in another file.
    """

    NEVER = auto()
    ON_INDEX_CHANGE = auto()
    ON_INDEX_CHANGE_OR_CURSOR_MOVE = auto()


@dataclass(frozen=True)
class _PrefixBound:
    # The document's text before the window.
    preceding_text: str
    header: str
    # The length of the prefix in characters, without the header, when it was selected.
    initial_length: int


@dataclass(frozen=True)
class _SuffixBound:
    text: str
    # The characters from the start of `text` to the end of the document. Typing before the suffix does not change it.
    distance_to_document_end: int


@dataclass(frozen=True)
class _RetrievalResult:
    snippets: tuple[Snippet, ...] = ()
    cursor_row: int = 0
    retriever_version: object = None


@dataclass(eq=False)
class _WindowBounds:
    prefix: _PrefixBound
    suffix: _SuffixBound
    retrieval: _RetrievalResult
    # The document offset of the start of the earliest line that the cursor has been on in this window.
    anchor: int


class WindowSelector:
    def __init__(
        self, language: Language, settings: Settings, tree: SyntaxTree, retriever: ContextRetriever | None = None
    ) -> None:
        self._language = language
        self._settings = settings
        self._tree = tree
        self._retriever = retriever
        # Most recently used first. The older bounds are reused when the cursor returns to an earlier position.
        self._cached_bounds: deque[_WindowBounds] = deque(maxlen=MAX_CACHED_BOUNDS)

    def select_window(
        self, text_before: str, text_after: str, refresh_policy: RefreshPolicy = RefreshPolicy.NEVER
    ) -> PromptWindow:
        """Return the window around the cursor, with cached bounds if any are still valid."""
        bounds = self._pop_valid_bounds(text_before, text_after) or self._compute_bounds(text_before, text_after)
        self._cached_bounds.appendleft(bounds)
        prefix = bounds.prefix
        suffix = bounds.suffix
        if self._is_retrieval_stale(bounds.retrieval, text_before, refresh_policy):
            outline = self._build_outline(text_before + text_after)
            bounds.retrieval = self._retrieve_snippets(text_before, prefix, suffix, outline)
        bounds.anchor = min(bounds.anchor, find_line_start(text_before, len(text_before)))

        prefix_start = len(prefix.preceding_text)
        suffix_start = len(text_after) - suffix.distance_to_document_end
        auto_closed_characters = text_after[:suffix_start].partition("\n")[0]
        return PromptWindow(
            language=self._language,
            snippets=bounds.retrieval.snippets,
            header=prefix.header,
            prefix=prefix.header + text_before[prefix_start:],
            anchor=len(prefix.header) + max(0, find_line_start(text_before, bounds.anchor) - prefix_start),
            auto_closed_characters=auto_closed_characters,
            suffix=suffix.text,
            document_suffix=text_after[len(auto_closed_characters) :],
            preceding_text=prefix.preceding_text[-CONTEXT_LENGTH:],
        )

    def _pop_valid_bounds(self, text_before: str, text_after: str) -> _WindowBounds | None:
        """Remove and return the most recently used bounds that are valid for this text."""
        for index, bounds in enumerate(self._cached_bounds):
            if not self._is_suffix_valid(bounds, text_before, text_after):
                continue
            if not self._is_prefix_valid(bounds.prefix, text_before, MAX_PREFIX_GROWTH):
                continue
            # Index 0 is checked at every keystroke, and a keystroke cannot change text outside the window.
            if index == 0 or are_snippets_current(bounds.retrieval.snippets, text_before, text_after):
                del self._cached_bounds[index]
                return bounds
        return None

    def _compute_bounds(self, text_before: str, text_after: str) -> _WindowBounds:
        """Compute new bounds. If the suffix or else the prefix of the latest bounds is still valid, it is reused."""
        prefix = None
        suffix = None
        retrieval = None
        if self._cached_bounds:
            latest = self._cached_bounds[0]
            if self._is_suffix_valid(latest, text_before, text_after):
                suffix = latest.suffix
                retrieval = latest.retrieval
            elif self._is_prefix_valid(latest.prefix, text_before, MAX_PREFIX_GROWTH_ON_MOVE):
                prefix = latest.prefix
                retrieval = latest.retrieval

        outline = self._build_outline(text_before + text_after)
        if prefix is None:
            prefix = self._select_prefix(text_before, outline)
        if suffix is None:
            suffix = self._select_suffix(text_before, text_after, outline)
        if (
            retrieval is None
            or self._is_retrieval_stale(retrieval, text_before, RefreshPolicy.ON_INDEX_CHANGE_OR_CURSOR_MOVE)
            or not are_snippets_current(retrieval.snippets, text_before, text_after)
        ):
            retrieval = self._retrieve_snippets(text_before, prefix, suffix, outline)
        return _WindowBounds(prefix, suffix, retrieval, find_line_start(text_before, len(text_before)))

    def _build_outline(self, text: str) -> Outline:
        return Outline(text, self._tree.parse_text(text))

    def _is_retrieval_stale(self, retrieval: _RetrievalResult, text_before: str, policy: RefreshPolicy) -> bool:
        if self._retriever is None or policy is RefreshPolicy.NEVER:
            return False
        if policy is RefreshPolicy.ON_INDEX_CHANGE_OR_CURSOR_MOVE:
            row_distance = abs(text_before.count("\n") - retrieval.cursor_row)
            if row_distance >= STALE_CONTEXT_ROW_DISTANCE:
                return True
        return retrieval.retriever_version != self._retriever.version

    def _is_prefix_valid(self, prefix: _PrefixBound, text_before: str, max_growth: float) -> bool:
        """Whether the text before `prefix` is unchanged, and it has neither halved nor grown beyond `max_growth`."""
        if not text_before.startswith(prefix.preceding_text):
            return False
        prefix_start = len(prefix.preceding_text)
        prefix_length = len(text_before) - prefix_start
        if prefix_start > 0 and prefix_length < prefix.initial_length / 2:
            return False
        max_token_count = round(max_growth * self._settings.prefix_tokens)
        max_initial_token_count = (1 + BOUNDARY_TOLERANCE) * self._settings.prefix_tokens
        # A token has at least one character, so most keystrokes need no token count.
        if prefix_length - prefix.initial_length <= max_token_count - max_initial_token_count:
            return True
        return find_start_of_last_tokens(max_token_count, text_before) <= prefix_start

    def _is_suffix_valid(self, bounds: _WindowBounds, text_before: str, text_after: str) -> bool:
        """Whether the suffix is unchanged, with only closing characters between it and the cursor."""
        suffix_start = len(text_after) - bounds.suffix.distance_to_document_end
        if suffix_start < 0 or not text_after.startswith(bounds.suffix.text, suffix_start):
            return False
        skipped_text = text_after[:suffix_start]
        # Enter between auto-closed brackets puts a newline into `skipped_text`. That is valid; a move upwards is not.
        has_moved_up = "\n" in skipped_text and len(text_before) < bounds.anchor
        return not has_moved_up and self._has_only_closing_characters(text_before, skipped_text)

    def _has_only_closing_characters(self, text_before: str, following_text: str) -> bool:
        """Whether `following_text`, after the cursor, has only closing punctuation and opens no new literal."""
        if not following_text:
            return True
        if not _CLOSING_CHARACTERS_PATTERN.fullmatch(following_text):
            return False
        line_prefix = _get_line_prefix(text_before)
        literals = find_literals(line_prefix + following_text, self._language)
        return all(literal.start < len(line_prefix) for literal in literals)

    def _select_prefix(self, text_before: str, outline: Outline) -> _PrefixBound:
        token_budget = self._settings.prefix_tokens
        min_start = find_start_of_last_tokens(round(token_budget * (1 + BOUNDARY_TOLERANCE)), text_before)
        if min_start == 0:
            return _PrefixBound("", "", len(text_before))
        # The header's fraction is deducted from the budget.
        target_start = find_start_of_last_tokens(round(token_budget * (1 - HEADER_BUDGET_FRACTION)), text_before)
        min_row = text_before.count("\n", 0, min_start)
        target_row = text_before.count("\n", 0, target_start)
        cursor_row = text_before.count("\n")
        if min_row == cursor_row:
            return _PrefixBound(text_before[:target_start], "", len(text_before) - target_start)
        row_tolerance = round((cursor_row - target_row) * BOUNDARY_TOLERANCE)
        start_row = outline.find_best_boundary(range(min_row + 1, cursor_row + 1), target_row, row_tolerance)
        prefix_start = sum(map(len, outline.lines[:start_row])) + start_row
        header = _build_header(outline, start_row, round(token_budget * HEADER_BUDGET_FRACTION))
        return _PrefixBound(text_before[:prefix_start], header, len(text_before) - prefix_start)

    def _select_suffix(self, text_before: str, text_after: str, outline: Outline) -> _SuffixBound:
        token_budget = self._settings.suffix_tokens
        line_suffix = text_after.partition("\n")[0]
        document_suffix = text_after
        if self._has_only_closing_characters(text_before, line_suffix):
            document_suffix = text_after[len(line_suffix) :]
        max_end = find_end_of_first_tokens(round(token_budget * (1 + BOUNDARY_TOLERANCE)), document_suffix)
        if max_end == len(document_suffix):
            return _SuffixBound(document_suffix, len(document_suffix))
        target_end = find_end_of_first_tokens(token_budget, document_suffix)
        row_count = document_suffix.count("\n", 0, max_end)
        if row_count == 0:
            return _SuffixBound(document_suffix[:target_end], len(document_suffix))
        cursor_row = text_before.count("\n")
        candidate_rows = range(cursor_row + 1, cursor_row + row_count + 1)
        target_row = cursor_row + document_suffix.count("\n", 0, target_end)
        end_row = outline.find_best_boundary(candidate_rows, target_row, round(row_count * BOUNDARY_TOLERANCE))
        lines = document_suffix[:max_end].split("\n")[: end_row - cursor_row]
        return _SuffixBound("\n".join(lines) + "\n", len(document_suffix))

    def _retrieve_snippets(
        self, text_before: str, prefix: _PrefixBound, suffix: _SuffixBound, outline: Outline
    ) -> _RetrievalResult:
        if self._retriever is None:
            return _RetrievalResult()
        retriever_version = self._retriever.version
        cursor_row = text_before.count("\n")
        window_rows = range(prefix.preceding_text.count("\n"), cursor_row + suffix.text.count("\n") + 1)
        window_text = prefix.header + text_before[len(prefix.preceding_text) :] + "\n" + suffix.text
        query = RetrievalQuery(outline, cursor_row, _get_line_prefix(text_before), window_rows, window_text)
        return _RetrievalResult(self._retriever.retrieve_snippets(query), cursor_row, retriever_version)


def _get_line_prefix(text_before: str) -> str:
    return text_before[find_line_start(text_before, len(text_before)) :]


def _build_header(outline: Outline, start_row: int, token_budget: int) -> str:
    """Return the imports and the enclosing signatures above `start_row`. Each kind may use `token_budget` tokens."""
    # Imports that are not used yet have priority, and so do inner signatures.
    imports = outline.find_imports_above(start_row)
    unused_names = outline.find_unused_import_names(imports)
    imports.sort(key=lambda rows: unused_names.isdisjoint(extract_imported_names(outline.join_rows(rows))))
    signatures = outline.find_enclosing_signatures(start_row)[::-1]
    import_rows = _select_rows_within_budget(token_budget, imports, outline)
    signature_rows = _select_rows_within_budget(token_budget, signatures, outline)
    return outline.join_rows(import_rows | signature_rows)


def _select_rows_within_budget(token_budget: int, row_ranges: Iterable[range], outline: Outline) -> set[int]:
    """Greedily select whole, non-overlapping `row_ranges` that fit in `token_budget`, and return their rows."""
    selected_rows: set[int] = set()
    for row_range in row_ranges:
        text = outline.join_rows(row_range)
        if selected_rows.isdisjoint(row_range) and find_end_of_first_tokens(token_budget, text) == len(text):
            selected_rows.update(row_range)
            token_budget -= estimate_token_count(text)
    return selected_rows
