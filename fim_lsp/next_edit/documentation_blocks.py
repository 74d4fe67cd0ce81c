"""Splits docstrings, comments and Markdown into sentences, and applies revised sentences without reflowing the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from fim_lsp.document.edit_history import find_diff_hunks
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_script import Revision

# Matches a fenced code block, or a paragraph in group 1.
_MARKDOWN_BLOCK = re.compile(
    r"^(?:```|~~~).*?(?:^(?:```|~~~)|\Z)|^((?:(?!```|~~~)[^\n]*\S[^\n]*\n?)+)", re.DOTALL | re.MULTILINE
)
_WORD = re.compile(r"\S+")
# The punctuation at the start of a comment's line, such as ` * ` in Javadoc.
_COMMENT_LEADER = re.compile(r"[*/!#:-]+")
_BLANK_OR_COMMENT_LEADER = re.compile(r"\s*(?:[*/!#-]+\s*)?")
# The first word of a tag, a list item, a parameter entry, a heading, a doctest or a table row.
_ITEM_START = re.compile(r"[@:\\]\w|[-*+]$|\d+\.$|\*{0,2}\w+:$|#|>>>|\|")
_ABBREVIATION_OR_LIST_NUMBER = re.compile(r"(\w\.){2,}|\d+\.")

# The start and end offset of a word in the document.
Span = tuple[int, int]


@dataclass(frozen=True)
class DocumentationBlock:
    """A docstring, a block comment, consecutive line comments, or a Markdown paragraph."""

    snapshot: DocumentSnapshot
    # For each sentence, the spans of its words.
    sentence_spans: list[list[Span]]

    @property
    def sentence_texts(self) -> list[str]:
        return [" ".join(self._get_words(spans)) for spans in self.sentence_spans]

    @property
    def rows(self) -> range:
        start_offset, _ = self.sentence_spans[0][0]
        _, end_offset = self.sentence_spans[-1][-1]
        return range(self.snapshot.get_row_at_offset(start_offset), self.snapshot.get_row_at_offset(end_offset) + 1)

    def apply_revision(self, revision: Revision) -> str:
        """Return the document's text after `revision`, whose keys are sentence indices.

        Unchanged words are not moved, which preserves line breaks and comment leaders.
        """
        text = self.snapshot.text
        for index, new_sentence in sorted(revision.items(), reverse=True):
            spans = self.sentence_spans[index]
            if new_sentence is None:
                text = _delete_sentence(text, spans[0][0], spans[-1][1])
                continue
            new_words = new_sentence.split()
            for removed, added in reversed(list(find_diff_hunks(self._get_words(spans), new_words))):
                text = _replace_words(text, spans, removed, new_words[added.start : added.stop])
        return text

    def _get_words(self, spans: list[Span]) -> list[str]:
        return [self.snapshot.text[start:end] for start, end in spans]


def find_documentation_blocks(snapshot: DocumentSnapshot) -> Iterator[DocumentationBlock]:
    is_markdown = snapshot.language.name == "markdown"
    for spans in _find_paragraph_words(snapshot.text) if is_markdown else _find_comment_words(snapshot):
        if not spans:
            continue
        sentence_spans = [spans[:1]]
        for previous_span, span in pairwise(spans):
            if _is_sentence_boundary(snapshot.text, previous_span, span):
                sentence_spans.append([])
            sentence_spans[-1].append(span)
        yield DocumentationBlock(snapshot, sentence_spans)


def _is_sentence_boundary(text: str, previous_span: Span, next_span: Span) -> bool:
    previous_word = text[previous_span[0] : previous_span[1]]
    if previous_word[-1] in ".!?" and not _ABBREVIATION_OR_LIST_NUMBER.fullmatch(previous_word):
        return True
    next_word = text[next_span[0] : next_span[1]]
    line_break_count = text.count("\n", previous_span[1], next_span[0])
    return line_break_count > 1 or (line_break_count == 1 and bool(_ITEM_START.match(next_word)))


def _find_paragraph_words(markdown: str) -> Iterator[list[Span]]:
    """Yield the word spans of each paragraph of `markdown`."""
    for block in _MARKDOWN_BLOCK.finditer(markdown):
        if block[1]:
            yield [word.span() for word in _WORD.finditer(markdown, *block.span())]


def _find_comment_words(snapshot: DocumentSnapshot) -> Iterator[list[Span]]:
    """Yield the word spans of each docstring, block comment and group of line comments. A list may be empty."""
    text = snapshot.text
    spans: list[Span] = []
    previous_literal_end = 0
    for literal in filter(snapshot.is_documentation, snapshot.literals):
        syntax = literal.syntax
        is_line_comment = not syntax.closing
        continues_block = is_line_comment and re.fullmatch(r"\n[ \t]*", text[previous_literal_end : literal.start])
        if not continues_block:
            yield spans
            spans = []
        previous_literal_end = literal.end
        content_start = literal.start + len(syntax.opening)
        content_end = literal.end - len(syntax.closing) if literal.is_closed else literal.end
        previous_word_end = content_start
        for word in _WORD.finditer(text, content_start, content_end):
            follows_line_break = not is_line_comment and "\n" in text[previous_word_end : word.start()]
            starts_line = word.start() == content_start or follows_line_break
            is_comment_leader = syntax.is_comment and starts_line and _COMMENT_LEADER.fullmatch(word[0])
            if not is_comment_leader:
                spans.append(word.span())
            previous_word_end = word.end()
    yield spans


def _replace_words(text: str, spans: list[Span], removed_indices: range, new_words: list[str]) -> str:
    """Return `text` with `new_words` in place of the words at `removed_indices` of the sentence `spans`."""
    if len(removed_indices) == len(new_words):
        for index, word in reversed(list(zip(removed_indices, new_words, strict=True))):
            start, end = spans[index]
            text = text[:start] + word + text[end:]
        return text
    if removed_indices and new_words:
        start = spans[removed_indices[0]][0]
        end = spans[removed_indices[-1]][1]
        return text[:start] + " ".join(new_words) + text[end:]
    # An inserted or deleted word includes the space before it, or, at the start of the sentence, the space after it.
    if removed_indices.start > 0:
        start = spans[removed_indices.start - 1][1]
        end = spans[removed_indices.stop - 1][1]
        return text[:start] + "".join(" " + word for word in new_words) + text[end:]
    start = spans[0][0]
    end = spans[removed_indices.stop][0]
    return text[:start] + "".join(word + " " for word in new_words) + text[end:]


def _delete_sentence(text: str, start: int, end: int) -> str:
    """Return `text` without the offsets from `start` to `end`, and without their lines if those have no other text."""
    line_start = text.rfind("\n", 0, start) + 1
    line_end = (text + "\n").find("\n", end)
    line_prefix = text[line_start:start]
    line_suffix = text[end:line_end]
    if _BLANK_OR_COMMENT_LEADER.fullmatch(line_prefix) and "/*" not in line_prefix and not line_suffix.strip():
        return text[:line_start] + text[line_end + 1 :]
    if line_suffix.startswith(" "):
        return text[:start] + text[end:].lstrip(" ")
    return text[:start].rstrip(" ") + text[end:]
