"""Secrets that their own text identifies: issued tokens, credentials in URLs and commands, and private keys."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

# By prefix. Each pattern starts with literal text, which the regex engine finds quickly.
_ISSUED_TOKENS = {
    "AKIA": r"[A-Z0-9]{16}",
    "ASIA": r"[A-Z0-9]{16}",
    "AIza": r"[\w-]{35}",
    "gh": r"[pousr]_\w{30,}",
    "github_pat_": r"\w{30,}",
    "glpat-": r"[\w-]{20,}",
    "xox": r"[abeprs]-[\w-]{20,}",
    "sk": r"_(?:live|test)_\w{20,}|-(?=[\w-]{0,60}\d)[\w-]{32,}",
    "rk_": r"(?:live|test)_\w{20,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "npm_": r"[A-Za-z0-9]{36}",
    "pypi-AgE": r"[\w-]{50,}",
    "eyJ": r"[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
}
_ISSUED_PATTERNS = [
    re.compile(rf"{prefix}(?<![\w-]{prefix})(?:{rest})", re.ASCII) for prefix, rest in _ISSUED_TOKENS.items()
]
# Not an interpolation such as $NAME, ${name}, {name} or %s.
_LITERAL = r"(?![$<{]|[%#][{(s])"
_ARGUMENT = rf"""["']?{_LITERAL}((?<=')[^'\n]{{1,128}}|[^\s"'`]{{1,128}})"""
# Group 1 is the secret.
_CONTEXT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"""://[^\s/:"'`]{{0,64}}+:{_LITERAL}([^\s/"'`]{{1,128}})@""",
        r"://([\w-]{20,128}+)@",
        rf""":(?=[^\s:"'`]{{1,128}}@(?:tcp|unix)\(){_LITERAL}([^\s:"'`]{{1,128}})@""",
        r"hooks\.slack\.com/\w+/([\w/-]{8,})",
        r"/api/webhooks/(\d+/[\w-]+)",
        r"/(?:webhookb2|webhook|hooks?)/((?=[\w@/-]{0,64}\d)[\w@/-]{20,})",
        r":(?<=\d{8}:)(AA[\w-]{30,})",
        r"B(?:earer|asic) ((?=[\w.+/=~-]{0,64}?[a-z\d][A-Z\d])[\w.+/=~-]{12,})",
        rf"""curl\b[^\n]{{0,200}}? (?:-u ?|--user[ =])["']?[^\s:]{{0,64}}:{_ARGUMENT}""",
        rf"mysql\w{{0,5}} (?:[^\n]{{0,200}}? )?-p{_ARGUMENT}",
        rf"sshpass -p ?{_ARGUMENT}",
        rf" login (?:[^\n]{{0,200}}? )?-p {_ARGUMENT}",
        r"IDENTIFIED BY '([^'\n]{1,128})",
        rf"ConvertTo-SecureString (?:-String )?(?!-){_ARGUMENT}",
        r"""\.(?:load|store|init|getKey)\([^\n]{1,200}?, ?"([^"\n]{1,128})"\.toCharArray\(""",
    )
]
_PEM_SEPARATOR = r"""(?:\\[rn]|[\s"'`+,.\\#*;]|//)"""
# The header alone is common in code that reads keys, so base64 must follow it directly: not a hash, and not a name.
PRIVATE_KEY = re.compile(
    rf"-----BEGIN [A-Z ]{{0,20}}PRIVATE KEY[A-Z ]{{0,20}}-----"
    rf"(?:{_PEM_SEPARATOR}|[A-Z][\w-]{{1,20}}: [^\n\\]{{1,80}}"
    rf"|\w{{1,20}} ?\+= ?|[\w.]{{0,20}}\(|\)|b(?=[\"'])){{0,200}}+"
    r"(?![0-9a-f]{40}\b)(?=[A-Za-z]{0,39}[\d+/]|\w{64})([A-Za-z0-9+/]{40}[^-]*)"
)
_NONBLANK_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")


def find_shape_spans(text: str) -> Iterator[Span]:
    """The shapes that lie within one line: all but a private key."""
    for pattern in _ISSUED_PATTERNS:
        yield from (match.span() for match in pattern.finditer(text))
    for pattern in _CONTEXT_PATTERNS:
        for match in pattern.finditer(text):
            yield from split_span_by_line(text, *match.span(1))


def find_private_key_spans(text: str) -> Iterator[Span]:
    for match in PRIVATE_KEY.finditer(text):
        yield from split_span_by_line(text, *match.span(1))


def split_span_by_line(text: str, start: int, end: int) -> Iterator[Span]:
    """No span includes a line break, so redaction keeps the line count."""
    return (match.span() for match in _NONBLANK_LINE.finditer(text, start, end))
