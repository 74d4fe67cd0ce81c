"""The range of a document that goes into the prompt, and its redacted form."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from fim_lsp.privacy.redaction import (
    CONTEXT_LENGTH,
    RedactedText,
    find_secret_spans_at_cursor,
    join_redacted,
    redact_range,
    redact_secrets,
)
from fim_lsp.privacy.secret_shapes import Span
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.syntax.languages import Language
from fim_lsp.syntax.lines import find_line_start
from fim_lsp.syntax.literals import Literal, find_unclosed_literal

# The header is the same at every keystroke in a window.
_redact_header = lru_cache(16)(redact_secrets)


@dataclass(frozen=True)
class PromptWindow:
    language: Language
    # Retrieved lines from outside the window, most relevant first.
    snippets: tuple[Snippet, ...]
    # Imports and enclosing signatures from above the window.
    header: str
    # `header`, followed by the window's text up to the cursor.
    prefix: str
    # The offset in `prefix` of the start of the line at which this window was selected.
    anchor: int
    # Closing brackets and quotes directly after the cursor, usually inserted by the editor. The prompt omits them.
    auto_closed_characters: str
    suffix: str
    # All the document's text after `auto_closed_characters`.
    document_suffix: str
    # The text directly before the window. It is in no prompt, but it may identify a secret in the window.
    preceding_text: str = ""

    @property
    def is_cursor_in_secret(self) -> bool:
        _, cursor_offset, secret_spans = self._secret_scan
        return any(start < cursor_offset <= end for start, end in secret_spans)

    @cached_property
    def redacted(self) -> "RedactedWindow":
        """This window with its secrets redacted."""
        text, cursor_offset, secret_spans = self._secret_scan
        header = _redact_header(self.header)
        prefix = join_redacted(header, redact_range(text, secret_spans, len(self.preceding_text), cursor_offset))
        anchor_row = self.prefix.count("\n", 0, self.anchor)
        suffix_start = cursor_offset + len(self.auto_closed_characters) + self.document_suffix.find(self.suffix)
        return RedactedWindow(
            language=self.language,
            snippets=self.snippets,
            header=header,
            prefix=prefix,
            anchor=len(prefix) - len(prefix.split("\n", anchor_row)[-1]),
            suffix=redact_range(text, secret_spans, suffix_start, suffix_start + len(self.suffix)),
            auto_closed_characters=self.auto_closed_characters,
            document_suffix=self.document_suffix,
            preceding_text=self.preceding_text,
        )

    @cached_property
    def _secret_scan(self) -> tuple[str, int, list[Span]]:
        """The text around the cursor, the cursor's offset in it, and the spans of its secrets."""
        text_before = self.preceding_text + self.prefix[len(self.header) :]
        text = text_before + self.auto_closed_characters + self.document_suffix[: len(self.suffix) + CONTEXT_LENGTH]
        return text, len(text_before), find_secret_spans_at_cursor(text, len(text_before))

    @cached_property
    def line_prefix(self) -> str:
        """The cursor's line, up to the cursor."""
        return self.prefix[find_line_start(self.prefix, len(self.prefix)) :]

    @cached_property
    def lines_above(self) -> str:
        """The prefix above the cursor's line."""
        return self.prefix.removesuffix(self.line_prefix)

    @cached_property
    def line_suffix(self) -> str:
        """The part of `suffix` that is on the cursor's line."""
        return self.suffix.partition("\n")[0] if self.document_suffix[:1] != "\n" else ""

    @property
    def is_before_statement(self) -> bool:
        """Whether the cursor is between indentation and code, where an inserted line needs its own newline."""
        return not self.line_prefix.strip() and bool(self.line_suffix.strip())

    @property
    def is_in_single_line_literal(self) -> bool:
        """Whether the cursor is in a string or comment that cannot span lines."""
        return bool(self.enclosing_literal and not self.enclosing_literal.syntax.is_multiline)

    @property
    def allows_multiline(self) -> bool:
        """Whether a completion at the cursor may span several lines."""
        return not (self.is_in_single_line_literal or self.line_suffix.strip())

    @cached_property
    def open_literal_delimiter(self) -> str:
        """The opening delimiter of the string or comment that the cursor's line starts in."""
        literal = find_unclosed_literal(self.lines_above, self.language)
        return literal.syntax.opening if literal else ""

    @cached_property
    def enclosing_literal(self) -> Literal | None:
        """The string or comment around the cursor."""
        return find_unclosed_literal(self.open_literal_delimiter + self.line_prefix, self.language)


@dataclass(frozen=True)
class RedactedWindow(PromptWindow):
    """A window whose `prefix` and `suffix` may go into a prompt."""

    prefix: RedactedText
    suffix: RedactedText
