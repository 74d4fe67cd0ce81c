"""Retrieves the prompt's context from outside the window: similar code, recent edits and imported signatures."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fim_lsp.common.paths import get_relative_path, resolve_real_path
from fim_lsp.config.settings import Settings
from fim_lsp.privacy.redaction import (
    EMPTY_REDACTED_TEXT,
    RedactedText,
    redact_cross_file_secrets,
    slice_redacted,
)
from fim_lsp.retrieval.preamble import PREAMBLE_FILE_NAME
from fim_lsp.retrieval.project import Project
from fim_lsp.retrieval.signatures import rank_modules, rank_signatures
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN, MAX_LINE_LENGTH, CursorIdentifiers, find_similar_rows
from fim_lsp.retrieval.snippet_packer import Snippet, SnippetPacker, SourceRange
from fim_lsp.syntax.boundaries import Outline
from fim_lsp.syntax.imports import IMPORT_PATTERN, extract_module_names, get_module_name
from fim_lsp.syntax.languages import Language
from fim_lsp.syntax.literals import find_unmatched_brackets
from fim_lsp.syntax.tree import get_keywords

# These limits make the cost of a cursor jump independent of the sizes of the file and the project.
SEARCH_RADIUS_LINES = 1000
SEARCH_RADIUS_CHARACTERS = 2 * SEARCH_RADIUS_LINES * MAX_LINE_LENGTH
MAX_OPEN_FILE_LINES = 1500
MAX_INDEX_CHUNKS = 12
CHUNK_MARGIN_LINES = 6
MAX_MODULE_CANDIDATES = 64
MAX_MODULES_READ = 6
MAX_MODULE_CHARACTERS = 80_000

# The lines on each side of the cursor by which signatures are ranked.
NEARBY_LINE_COUNT = 5
# The extent of a snippet around a similar row, and the number of its key rows.
SNIPPET_LINES_ABOVE = 2
SNIPPET_LINES_BELOW = 4
KEY_ROW_COUNT = 2
MIN_SNIPPET_TOKENS = 12


@dataclass(frozen=True)
class RetrievalQuery:
    outline: Outline
    cursor_row: int
    line_prefix: str
    window_rows: range
    window_text: str


class RetrievedContext(NamedTuple):
    """Its paths are relative, so that a prompt does not reveal the local directory layout."""

    repository: str
    path: str
    # The path and text of the preamble, and then of each snippet.
    files: list[tuple[str, RedactedText]]


class _SnippetCandidate(NamedTuple):
    source: SourceRange
    rows: range
    # The candidate is skipped if the prompt already contains these rows.
    key_rows: range


class ContextRetriever:
    """Retrieves context for one document, whose own text comes only from the editor, never from disk or the index."""

    def __init__(self, project: Project | None, path: str, language: Language, settings: Settings) -> None:
        self._project = project
        self._path = resolve_real_path(path)
        self._language = language
        self._settings = settings
        # None if `other_files` is off. The preamble is read from `_project` regardless.
        self._cross_file_project = project if settings.other_files else None
        self._index = self._cross_file_project.index if self._cross_file_project else None
        if self._index:
            self._index.start_scan_if_due()

    @property
    def version(self) -> object:
        """A value that changes when retrieval at the same position might find more."""
        is_index_complete = self._index and self._index.is_complete
        last_cross_file_edit = next((edit for edit in self._recent_edits if edit.path != self._path), None)
        return is_index_complete, last_cross_file_edit

    def pause_indexing(self) -> None:
        if self._index:
            self._index.pause_indexing()

    def retrieve_snippets(self, query: RetrievalQuery) -> tuple[Snippet, ...]:
        """Return the snippets for `query`, most useful first. Each kind has its own token budget."""
        packer = SnippetPacker(self._language, query.window_text)
        if self._index:
            self._index.start_scan_if_due()
        for token_budget, find_candidates in (
            (self._settings.similar_tokens, self._find_similar_code),
            (self._settings.edit_tokens, self._find_recent_edits),
            (self._settings.signature_tokens, self._find_signatures),
        ):
            if not token_budget:
                continue
            for source, rows, key_rows in find_candidates(query):
                if packer.has_new_lines(source.lines[key_rows.start : key_rows.stop]):
                    token_budget -= packer.add_rows(source, rows, token_budget)
                if token_budget < MIN_SNIPPET_TOKENS:
                    break
        return packer.snippets

    def build_contexts(self, snippet_groups: list[tuple[Snippet, ...]]) -> list[RetrievedContext]:
        """Return a context for each group, without the snippets whose file has changed or is now excluded."""
        root = self._project.root if self._project else None
        preamble = self._project.get_preamble(self._settings.primer_tokens) if self._project else EMPTY_REDACTED_TEXT
        read_file = cache(self._read_other_file)

        @cache
        def is_current(snippet: Snippet) -> bool:
            return not snippet.path or snippet.occurs_in(read_file(snippet.path))

        def build_context(snippets: tuple[Snippet, ...]) -> RetrievedContext:
            files = [(PREAMBLE_FILE_NAME, preamble)] if preamble else []
            for snippet in filter(is_current, snippets):
                files.append((get_relative_path(snippet.path or self._path, root), snippet.prompt_text))
            return RetrievedContext(root.name if root else "project", get_relative_path(self._path, root), files)

        return [build_context(snippets) for snippets in snippet_groups]

    @property
    def _recent_edits(self) -> Iterable[Snippet]:
        return self._cross_file_project.recent_edits if self._cross_file_project else ()

    def _read_other_file(self, path: str) -> RedactedText:
        if self._cross_file_project is None or path == self._path:
            return EMPTY_REDACTED_TEXT
        return self._cross_file_project.read_redacted_text(path, self._language.language_group)

    def _find_similar_code(self, query: RetrievalQuery) -> Iterator[_SnippetCandidate]:
        lines = query.outline.lines
        identifiers = CursorIdentifiers.from_lines(lines, query.cursor_row, query.line_prefix)
        rows_above = range(max(0, query.cursor_row - SEARCH_RADIUS_LINES), query.window_rows.start)
        rows_below = range(query.window_rows.stop, min(len(lines), query.cursor_row + SEARCH_RADIUS_LINES))
        sources = [SourceRange("", lines, rows_above), SourceRange("", lines, rows_below)]
        sources += self._find_cross_file_ranges(identifiers)
        is_near_imports = any(map(_is_import, lines[max(0, query.cursor_row - 2) : query.cursor_row + 1]))
        for source, row in find_similar_rows(identifiers, sources, get_keywords(self._language)):
            if is_near_imports or not _is_import(source.lines[row]):
                rows = range(row - SNIPPET_LINES_ABOVE, row + SNIPPET_LINES_BELOW)
                yield _SnippetCandidate(source, rows, range(row, row + KEY_ROW_COUNT))

    def _find_cross_file_ranges(self, identifiers: CursorIdentifiers) -> list[SourceRange]:
        """Return the current text of the most recently used open files, and the best chunks from the index."""
        rows_by_path: defaultdict[str, set[int]] = defaultdict(set)
        remaining_line_count = MAX_OPEN_FILE_LINES
        for path in self._list_open_paths():
            line_count = self._read_other_file(path).count("\n") + 1
            rows_by_path[path].update(range(min(remaining_line_count, line_count)))
            remaining_line_count -= len(rows_by_path[path])
            if remaining_line_count == 0:
                break
        if self._index:
            language_group = self._language.language_group
            for path, rows in self._index.search_chunks(
                identifiers.weights, self._path, language_group, MAX_INDEX_CHUNKS
            ):
                rows_by_path[path].update(range(rows.start - CHUNK_MARGIN_LINES, rows.stop + CHUNK_MARGIN_LINES))
        sources = []
        for path, row_set in rows_by_path.items():
            text = self._read_other_file(path)
            lines = text.split("\n")
            sources += [SourceRange(path, lines, rows, text) for rows in _group_consecutive_rows(row_set, len(lines))]
        return sources

    def _list_open_paths(self) -> list[str]:
        files = self._cross_file_project.list_open_files() if self._cross_file_project else []
        return [
            file.real_path
            for file in files
            if file.real_path != self._path and file.language_group == self._language.language_group
        ]

    def _find_recent_edits(self, query: RetrievalQuery) -> Iterator[_SnippetCandidate]:
        for edit in self._recent_edits:
            is_current_document = edit.path == self._path
            if is_current_document:
                redacted_file_text = None
                lines = query.outline.lines
                edited_text = edit.text
            else:
                redacted_file_text = self._read_other_file(edit.path)
                lines = redacted_file_text.split("\n")
                edited_text = redact_cross_file_secrets(edit.text)
            rows = _find_rows(edited_text.split("\n")[:-1], lines)
            if rows and not (is_current_document and rows.start in query.window_rows):
                path = "" if is_current_document else edit.path
                yield _SnippetCandidate(SourceRange(path, lines, rows, redacted_file_text), rows, rows)

    def _find_signatures(self, query: RetrievalQuery) -> Iterator[_SnippetCandidate]:
        outline = query.outline
        import_rows = outline.find_imports_above(query.cursor_row)
        imports = [outline.join_rows(rows) for rows in import_rows]
        unused_names = outline.find_unused_import_names(import_rows)
        module_names = extract_module_names("".join(imports) + query.window_text) | {get_module_name(self._path)}

        candidate_paths = {path for path in self._list_open_paths() if get_module_name(path) in module_names}
        if self._index:
            language_group = self._language.language_group
            candidate_paths.update(self._index.search_modules(module_names, language_group, MAX_MODULE_CANDIDATES))
        paths = rank_modules(sorted(candidate_paths - {self._path}), self._path, imports, unused_names)
        files = {
            path: slice_redacted(self._read_other_file(path), 0, MAX_MODULE_CHARACTERS)
            for path in paths[:MAX_MODULES_READ]
        }

        first_nearby_row = max(0, query.cursor_row - NEARBY_LINE_COUNT)
        nearby_text = "\n".join(outline.lines[first_nearby_row : query.cursor_row + NEARBY_LINE_COUNT])
        callee_names = _find_callee_names(query)
        for source, rows in rank_signatures(files, unused_names, callee_names, query.window_text, nearby_text):
            yield _SnippetCandidate(source, rows, rows)


def get_text_near_cursor(prefix: str, suffix: str) -> str:
    return prefix[-SEARCH_RADIUS_CHARACTERS:] + suffix[:SEARCH_RADIUS_CHARACTERS]


def are_snippets_current(snippets: Iterable[Snippet], prefix: str, suffix: str) -> bool:
    """Return whether all snippets from the current document still occur near the cursor."""
    nearby_text = get_text_near_cursor(prefix, suffix)
    return all(snippet.occurs_in(nearby_text) for snippet in snippets if not snippet.path)


def _find_rows(target_lines: list[str], lines: list[str]) -> range | None:
    """Return the rows of the first occurrence of `target_lines` in `lines`."""
    for row, line in enumerate(lines):
        if line == target_lines[0] and lines[row : row + len(target_lines)] == target_lines:
            return range(row, row + len(target_lines))
    return None


def _is_import(line: str) -> bool:
    return bool(IMPORT_PATTERN.match(line, 0, MAX_LINE_LENGTH))


def _find_callee_names(query: RetrievalQuery) -> set[str]:
    """Return the identifiers before the parentheses that are open at the cursor."""
    lines_above = query.outline.lines[max(0, query.cursor_row - NEARBY_LINE_COUNT) : query.cursor_row]
    text = "\n".join(line[-MAX_LINE_LENGTH:] for line in [*lines_above, query.line_prefix])
    opening_offsets = find_unmatched_brackets(text, "()")[1]
    return {match[0] for match in IDENTIFIER_PATTERN.finditer(text) if match.end() in opening_offsets}


def _group_consecutive_rows(rows: set[int], row_count: int) -> Iterator[range]:
    """Return the maximal ranges of consecutive `rows` within `range(row_count)`."""
    rows = rows.intersection(range(row_count))
    first_rows = sorted(row for row in rows if row - 1 not in rows)
    last_rows = sorted(row for row in rows if row + 1 not in rows)
    return (range(first, last + 1) for first, last in zip(first_rows, last_rows, strict=True))
