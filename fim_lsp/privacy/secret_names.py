"""Identifiers that name a secret, such as `db_password`, `apiKey` or `X-Auth-Token`."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

MAX_NAME_LENGTH = 64


class NameKind(Enum):
    # Its value may look like ordinary text.
    PASSWORD = auto()
    # Its value is usually generated, and the name has other uses: a lexer's token, a table's key.
    TOKEN = auto()
    # Seldom a secret, so the value must look generated.
    AMBIGUOUS = auto()
    # A call that takes a user name and a password.
    LOGIN = auto()
    # A password's or a login's name in a list, where the next item may be another name.
    LIST_ITEM = auto()


# An identifier's start, end and kind.
SecretName = tuple[int, int, NameKind]

_STEMS = (
    *("pass", "pw", "secret", "token", "key", "auth", "cred", "login", "bearer", "pepper", "salt", "sig"),
    *("webhook", "connect", "jwt", "hmac", "sequelize", "pdo", "mysqli"),
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NAME_PART = re.compile(rf"[\w-]{{0,{MAX_NAME_LENGTH}}}", re.ASCII)
# These match an identifier's lowercase words, joined by spaces.
_NAME_PATTERNS = {
    NameKind.PASSWORD: re.compile(
        r"(pass ?(word|wd|phrase|code)|secret)s?\b|\b(pwd|pepper|(ssh|require|store|key)pass)\b|\b(pass|pw)$"
        r"|^jwt$|\b(jwt|hmac|signing|encryption) key$"
    ),
    NameKind.LOGIN: re.compile(
        r"\b(login|auth|authenticate|credentials?|creds|get connection|mysqli? connect)$|^(sequelize|pdo|mysqli)$"
    ),
    NameKind.TOKEN: re.compile(
        r"token\b|(api|access|private|app|auth|signing|encryption|master|licen[sc]e) ?keys?\b"
        r"|\b(authorization|bearer|webhook|salt|jwt|hmac)\b"
        r"|\w(?<!primary)(?<!foreign)(?<!sort)(?<!cache)(?<!public)(?<!\bhas)(?<!\bby) key$"
    ),
    NameKind.AMBIGUOUS: re.compile(r"keys?\b|\b(tokens|sig|signature)$"),
}
# `password_label` and `token_type` describe a secret and hold none.
_METADATA_NAME = re.compile(
    r"\b(name|type|kind|file|path|dir|label|field|error|exception|message|prompt|length|len|size|count|ids?|index"
    r"|pattern|regex|format|prefix|suffix|endpoint|(?<!webhook )ur[li])$"
)


@lru_cache(4096)
def classify_name(name: str) -> NameKind | None:
    words = " ".join(_WORD.findall(name)).lower()
    if _METADATA_NAME.search(words):
        return None
    return next((kind for kind, pattern in _NAME_PATTERNS.items() if pattern.search(words)), None)


def find_secret_names(text: str) -> Iterator[SecretName]:
    """Yield the start, end and kind of each secret-like identifier, in order."""
    # str.find is far faster than a case-insensitive regex. Unlike str.lower, this keeps every offset.
    lowercase = text.encode("ascii", "replace").lower()
    end = 0
    for offset in sorted(offset for stem in _STEMS for offset in _find_offsets(lowercase, stem.encode())):
        if offset >= end:
            preceding = text[max(end, offset - MAX_NAME_LENGTH) : offset]
            start = offset - len(_NAME_PART.findall(preceding[::-1])[0])
            end = offset + len(_NAME_PART.findall(text, offset, offset + MAX_NAME_LENGTH)[0])
            if kind := classify_name(text[start:end]):
                yield start, end, kind


def _find_offsets(text: bytes, stem: bytes) -> Iterator[int]:
    offset = -1
    while (offset := text.find(stem, offset + 1)) >= 0:
        yield offset
