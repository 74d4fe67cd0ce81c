"""Finds strings, comments and brackets without a parser.

These functions run at every keystroke and on incomplete code, where a reparse can take many milliseconds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from fim_lsp.syntax.languages import Language, LiteralSyntax

OPENING_BRACKETS = "([{"
CLOSING_BRACKETS = ")]}"
BRACKET_PAIRS = ("()", "[]", "{}")
QUOTE_CHARACTERS = "\"'`"
# `mask_literals` replaces each character of a literal with one of these.
STRING_MASK = "\0"
COMMENT_MASK = "\1"
_NOT_NEWLINE = re.compile(r".")


@dataclass(frozen=True)
class Literal:
    """A string or a comment. The offsets `start` and `end` include its delimiters."""

    start: int
    end: int
    syntax: LiteralSyntax
    is_closed: bool


def find_literals(text: str, language: Language) -> list[Literal]:
    """Return the strings and comments in `text`, which must not start inside one."""
    literals = []
    for match in _compile_language_pattern(language).finditer(text):
        # Each literal syntax has two groups: its opening delimiter and its closing delimiter.
        syntax_index, group_index = divmod((match.lastindex or 0) - 1, 2)
        syntax = language.literal_syntaxes[syntax_index]
        literals.append(Literal(match.start(), match.end(), syntax, is_closed=group_index == 1))
    return literals


def find_unclosed_literal(text: str, language: Language) -> Literal | None:
    """Return the string or comment that is still open at the end of `text`."""
    literals = find_literals(text, language)
    if literals and literals[-1].end == len(text) and not literals[-1].is_closed:
        return literals[-1]
    return None


def mask_literals(text: str, literals: list[Literal]) -> str:
    """Return `text` with mask characters in place of `literals`. Line breaks and offsets are preserved."""
    parts = []
    offset = 0
    for literal in literals:
        mask = COMMENT_MASK if literal.syntax.is_comment else STRING_MASK
        start = max(0, literal.start)
        parts += [text[offset:start], _NOT_NEWLINE.sub(mask, text[start : literal.end])]
        offset = literal.end
    return "".join([*parts, text[offset:]])


def find_unmatched_brackets(
    code: str, brackets: str = OPENING_BRACKETS + CLOSING_BRACKETS
) -> tuple[list[int], list[int]]:
    """Return the offsets of the unmatched closing `brackets` in `code`, and those of the unmatched opening ones."""
    closing_offsets: list[int] = []
    opening_offsets: list[int] = []
    for match in re.finditer(f"[{re.escape(brackets)}]", code):
        if match[0] in OPENING_BRACKETS:
            opening_offsets.append(match.start())
        elif opening_offsets:
            opening_offsets.pop()
        else:
            closing_offsets.append(match.start())
    return closing_offsets, opening_offsets


def iter_top_level_offsets(code: str) -> Iterator[int]:
    """Yield the offsets of `code` at bracket depth 0. An opening bracket is included, and its closing one is not."""
    depth = 0
    for offset, character in enumerate(code):
        if depth == 0:
            yield offset
        if character in OPENING_BRACKETS:
            depth += 1
        elif character in CLOSING_BRACKETS and depth > 0:
            depth -= 1


def find_closing_delimiter(text: str, delimiter: str, language: Language) -> int | None:
    """Return the offset in `text` of the `delimiter` that closes a construct opened before `text`, or None.

    `delimiter` is a quote, a bracket or a separator. The preceding text is not needed, so this also works for brackets
    in an interpolated string.
    """
    if delimiter[0] in QUOTE_CHARACTERS:
        unescaped_matches = (match for match in re.finditer(rf"\\.|{delimiter}", text) if match[0] == delimiter)
        return next((match.start() for match in unescaped_matches), None)
    code = mask_literals(text, find_literals(text, language))
    if delimiter == ">":
        # Angle brackets, but not the arrows `->` and `=>`, are matched as parentheses.
        code = re.sub("[-=]>", "  ", code).replace("<", "(").replace(">", ")")
        delimiter = ")"
    return next((offset for offset in iter_top_level_offsets(code) if code[offset] == delimiter), None)


@cache
def _compile_language_pattern(language: Language) -> re.Pattern[str]:
    return re.compile("|".join(map(_build_literal_pattern, language.literal_syntaxes)))


def _build_literal_pattern(syntax: LiteralSyntax) -> str:
    opening = syntax.opening_pattern or re.escape(syntax.opening)
    closing = re.escape(syntax.closing) or "(?!)"
    character = r"[\s\S]" if syntax.is_multiline else "."
    escape = r"\\[\s\S]|" if syntax.has_escapes and syntax.closing else ""
    return f"({opening})(?:{escape}(?!{closing}){character})*+({closing})?"
