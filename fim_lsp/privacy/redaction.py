"""Redaction of secrets in text that a model reads. Every function keeps the line count."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, NewType

from fim_lsp.privacy.secret_names import NameKind, SecretName, find_secret_names
from fim_lsp.privacy.secret_roles import find_role_spans
from fim_lsp.privacy.secret_shapes import Span, find_private_key_spans, find_shape_spans

# Text that may go into a prompt. Only this module creates it.
RedactedText = NewType("RedactedText", str)

REDACTION_PLACEHOLDER = "***"
# The text on each side of a fragment that may identify a secret in it.
CONTEXT_LENGTH = 1000
MIN_PASSWORD_LENGTH = 6
EMPTY_REDACTED_TEXT = RedactedText("")

_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9+]{16,}|[0-9a-fA-F-]{32,}")
_DIGIT_OR_CASE_CHANGE = re.compile(r"\d|[a-z][A-Z]")
_PLAIN_NAME = re.compile(r"[A-Za-z_-]+")
_PASCAL_CASE_NAME = re.compile(r"(?:[A-Z][a-z]{2,}|To|Of|By|In|Is)+")
_WORD_WITH_DIGIT = re.compile(r"(?=.*\d)(?=.*[^\W\d])[\w!@#$%^&*+=-]{8,}")
_QUOTED_WORD = re.compile(r"""["'`]([^\s"'`]{8,128}+)(?=["'`])""")


class _LineScan(NamedTuple):
    """The matches in whole lines that do not depend on the surrounding lines."""

    shape_spans: list[Span]
    names: list[SecretName]


def redact_secrets(text: str) -> RedactedText:
    """Redact the current document. A value with a secret-like name must also be plausible as a secret."""
    return redact_range(text, find_secret_spans(text), 0, len(text))


def redact_cross_file_secrets(text: str) -> RedactedText:
    """Redact any other file. A literal with a secret-like name is redacted even if it is not plausible as a secret."""
    return redact_range(text, _find_spans(text, _scan_lines(text), _is_cross_file_secret), 0, len(text))


def redact_lines(lines: list[str], rows: range) -> RedactedText:
    """`redact_secrets` for `rows`, each with its line end. A secret may be identified by a line above them."""
    above = "".join(line + "\n" for line in lines[max(0, rows.start - 20) : rows.start])[-CONTEXT_LENGTH:]
    text = above + "".join(lines[row] + "\n" for row in rows)
    return redact_range(text, find_secret_spans(text), len(above), len(text))


def find_secret_spans(text: str) -> list[Span]:
    """The sorted, disjoint spans that `redact_secrets` replaces."""
    return _find_spans(text, _scan_lines(text), _is_plausible_secret)


def find_secret_spans_at_cursor(text: str, cursor: int) -> list[Span]:
    """Equal to `find_secret_spans(text)`. The scans of the lines above and below the line at `cursor` are cached."""
    start = text.rfind("\n", 0, cursor) + 1
    end = text.find("\n", cursor) + 1 or len(text)
    parts = [
        (0, _scan_lines_cached(text[:start])),
        (start, _scan_lines(text[start:end])),
        (end, _scan_lines_cached(text[end:])),
    ]
    scan = _LineScan(
        [(offset + first, offset + last) for offset, part in parts for first, last in part.shape_spans],
        [(offset + first, offset + last, kind) for offset, part in parts for first, last, kind in part.names],
    )
    return _find_spans(text, scan, _is_plausible_secret)


def redact_range(text: str, spans: Iterable[Span], start: int, end: int) -> RedactedText:
    """`text[start:end]`, with the placeholder for each part that lies in one of the sorted `spans`."""
    parts = []
    for span_start, span_end in spans:
        if max(span_start, start) < min(span_end, end):
            parts += [text[start:span_start], REDACTION_PLACEHOLDER]
            start = span_end
    return RedactedText("".join([*parts, text[start:end]]))


def join_redacted(*parts: RedactedText) -> RedactedText:
    return RedactedText("".join(parts))


def slice_redacted(text: RedactedText, start: int, end: int | None = None) -> RedactedText:
    return RedactedText(text[start:end])


def get_redacted_lines(text: RedactedText, rows: range) -> RedactedText:
    """Return `rows` of `text`, each with a line end."""
    return RedactedText("".join(line + "\n" for line in text.split("\n", rows.stop)[rows.start : rows.stop]))


def _scan_lines(text: str) -> _LineScan:
    return _LineScan(list(find_shape_spans(text)), list(find_secret_names(text)))


_scan_lines_cached = lru_cache(32)(_scan_lines)


def _find_spans(text: str, scan: _LineScan, is_secret: Callable[[str, NameKind], bool]) -> list[Span]:
    spans = [*scan.shape_spans, *find_private_key_spans(text)]
    spans += [
        (start, end) for (start, end), kind in find_role_spans(text, scan.names) if is_secret(text[start:end], kind)
    ]
    # A secret value is also redacted where it recurs without a secret-like name.
    values = set(filter(_DIGIT_OR_CASE_CHANGE.search, (text[start:end] for start, end in spans)))
    if values:
        spans += [match.span(1) for match in _QUOTED_WORD.finditer(text) if match[1] in values]
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _is_cross_file_secret(value: str, kind: NameKind) -> bool:
    return kind is not NameKind.AMBIGUOUS or _looks_generated(value)


def _is_plausible_secret(value: str, kind: NameKind) -> bool:
    if kind is NameKind.PASSWORD:
        return len(value) >= MIN_PASSWORD_LENGTH
    if kind is NameKind.LOGIN:
        return len(value) >= MIN_PASSWORD_LENGTH and " " not in value and "://" not in value
    if kind is NameKind.LIST_ITEM:
        return len(value) >= MIN_PASSWORD_LENGTH and not _PLAIN_NAME.fullmatch(value)
    return _looks_generated(value) or (kind is NameKind.TOKEN and bool(_WORD_WITH_DIGIT.fullmatch(value)))


def _looks_generated(value: str) -> bool:
    """Return whether `value` has a long run with many digits or case changes, unlike a path or an identifier."""
    runs = (run for run in _ALPHANUMERIC_RUN.findall(value) if not _PASCAL_CASE_NAME.fullmatch(run))
    return any(len(_DIGIT_OR_CASE_CHANGE.findall(run)) >= 4 for run in runs)
