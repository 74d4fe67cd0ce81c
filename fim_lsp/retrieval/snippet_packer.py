"""Snippets from outside the prompt window, and their packing into a token budget."""

from dataclasses import dataclass, field, replace

from fim_lsp.privacy.redaction import (
    RedactedText,
    get_redacted_lines,
    redact_cross_file_secrets,
    redact_lines,
)
from fim_lsp.prompt.token_budget import MAX_TOKEN_CHARACTERS, estimate_token_count
from fim_lsp.syntax.languages import Language
from fim_lsp.syntax.literals import find_unclosed_literal


@dataclass(frozen=True)
class Snippet:
    # Empty for the current document.
    path: str
    # Whole lines.
    text: str
    # `text` as redacted with the lines around it. `text` itself must stay comparable with the current document.
    redacted_text: RedactedText | None = field(default=None, compare=False)

    @property
    def prompt_text(self) -> RedactedText:
        return redact_cross_file_secrets(self.text) if self.redacted_text is None else self.redacted_text

    def occurs_in(self, text: str) -> bool:
        """Return whether every line of the snippet is a substring of `text`."""
        return all(line in text for line in self.text.split("\n"))


@dataclass(frozen=True, eq=False)
class SourceRange:
    """A range of rows of a file. `lines` holds the whole file."""

    path: str
    lines: list[str]
    rows: range
    # The text that `lines` was split from, if it is already redacted.
    redacted_file_text: RedactedText | None = None

    def redact_text(self) -> RedactedText:
        if self.redacted_file_text is None:
            return redact_lines(self.lines, self.rows)
        return get_redacted_lines(self.redacted_file_text, self.rows)

    @property
    def text(self) -> str:
        return "".join(self.lines[row] + "\n" for row in self.rows)


class SnippetPacker:
    """Collects row ranges in insertion order, and merges those that overlap or are adjacent."""

    def __init__(self, language: Language, window_text: str) -> None:
        self._language = language
        self._included_lines = {line.strip() for line in window_text.split("\n")}
        self._ranges: list[SourceRange] = []

    def has_new_lines(self, lines: list[str]) -> bool:
        """Return whether any of `lines` is in neither the window nor a packed snippet."""
        return any(line.strip() not in self._included_lines for line in lines)

    def add_rows(self, source: SourceRange, rows: range, token_budget: int) -> int:
        """Add `rows`, clamped to `source`, and return the estimated token count of the added lines.

        Nothing is added if they exceed `token_budget`, or if the snippet would end inside a string or a comment.
        """
        rows = range(max(rows.start, source.rows.start), min(rows.stop, source.rows.stop))
        neighbors = [packed for packed in self._ranges if packed.path == source.path and _can_merge(packed.rows, rows)]
        new_lines = [source.lines[row] for row in rows if not any(row in neighbor.rows for neighbor in neighbors)]
        if not new_lines or sum(map(len, new_lines)) > token_budget * MAX_TOKEN_CHARACTERS:
            return 0
        token_count = estimate_token_count("\n".join(new_lines) + "\n")
        if token_count > token_budget:
            return 0
        row_ranges = [rows, *(neighbor.rows for neighbor in neighbors)]
        merged_rows = range(min(part.start for part in row_ranges), max(part.stop for part in row_ranges))
        merged = replace(source, rows=merged_rows)
        if find_unclosed_literal(merged.text, self._language):
            return 0
        index = self._ranges.index(neighbors[0]) if neighbors else len(self._ranges)
        self._ranges = [packed for packed in self._ranges if packed not in neighbors]
        self._ranges.insert(index, merged)
        self._included_lines.update(line.strip() for line in new_lines)
        return token_count

    @property
    def snippets(self) -> tuple[Snippet, ...]:
        return tuple(Snippet(packed.path, packed.text, packed.redact_text()) for packed in self._ranges)


def _can_merge(first: range, second: range) -> bool:
    return first.start <= second.stop and second.start <= first.stop
