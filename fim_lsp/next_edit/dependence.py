"""Restricts a change of a value, modifier, signature, type or version to the code that depends on it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from os.path import commonprefix

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.token_rules import TokenRule, is_word
from fim_lsp.syntax.tree import get_keywords

_MODIFIER_TEXT = """abstract async const constexpr export extern final inline internal let mut noexcept open override
private protected pub public readonly sealed static suspend synchronized unsafe val var virtual volatile"""
_MODIFIERS = frozenset(_MODIFIER_TEXT.split())
_PRIMITIVE_TYPE = re.compile(r"bool(ean)?|byte|char|double|long|short|signed|size_t|(u?int|float)\d*(_t)?|[iuf]\d+")
# `old>new` pairs of equivalent constructs, without whitespace. Such a change is a migration of the whole file.
_RESPELLING = re.compile(
    r"""NULL>nullptr | interface\{\}>any
    | Optional\[(?P<type>.+)\]>(?P=type)\|None | Union\[.+\]>.+\|.+""",
    re.VERBOSE,
)
# A dependency's version, as in `actions/checkout@v3`.
_BEFORE_PINNED_VERSION = re.compile(r"[\w/-]+@v?[\d.]*$")
_CONSTANT = re.compile(r"\d\w*|true|false|null|nil|none|nullptr|undefined", re.IGNORECASE)
_MIN_SHARED_CHARACTERS = 4
_DATA_LANGUAGES = ("yaml", "json", "toml", "css")
_NAME = re.compile(r"[^\W\d]\w*")
_ASSIGNMENT = r"(?<![=!<>])=(?![=>])"
_VALUE_SEPARATOR = re.compile(rf"{_ASSIGNMENT}|(?<!:):(?!:)")
# The text before a change in a string, or in the last name of `Level.DEBUG`, if that is a whole right-hand side.
_BEFORE_STRING_VALUE = re.compile(rf"(?:{_VALUE_SEPARATOR.pattern})\s*\w?(?:\"[^\"]*|'[^']*|`[^`]*)?$")
_BEFORE_NAMED_VALUE = re.compile(rf"{_ASSIGNMENT}\s*[\w.:]*$")
_AFTER_NAMED_VALUE = re.compile(r"\w*\s*(?:[,;)#]|//|$)")


class ChangeKind(Enum):
    VALUE = auto()
    MODIFIER = auto()
    SIGNATURE = auto()
    TYPE = auto()
    VERSION = auto()


@dataclass(frozen=True)
class ChangedDeclaration:
    """The declaration that a change belongs to."""

    kind: ChangeKind
    names: frozenset[str]
    snapshot: DocumentSnapshot
    # The rows of the declaration, with its documentation.
    rows: range

    def has_dependent_at(self, snapshot: DocumentSnapshot, row: int, column: int) -> bool:
        """Whether the text at the position in `snapshot` depends on this declaration."""
        line = snapshot.lines[row]
        is_prose = snapshot.get_text_kind(row, column) == "prose"
        if self.kind is ChangeKind.VERSION:
            return line.endswith(tuple(self.names), 0, column)
        if self.kind is ChangeKind.TYPE:
            # An accessor such as `getCount` counts too.
            return any(re.search(rf"(?:\b{name}|{name[0].upper()}{name[1:]})(?![a-z])", line) for name in self.names)
        is_inside = snapshot is self.snapshot and row in self.rows
        is_mentioned = not self.names.isdisjoint(_NAME.findall(line))
        if is_prose:
            return is_inside or is_mentioned
        if self.kind is ChangeKind.VALUE:
            # Another assignment defines an independent value, even if it has the same name.
            return is_mentioned and not _VALUE_SEPARATOR.search(line, 0, column)
        if snapshot.is_in_signature(row, column):
            # An override or a prototype.
            return snapshot.get_function_name(row, column) in self.names
        if self.kind is ChangeKind.MODIFIER:
            return is_mentioned and _find_declared_names(snapshot, line).isdisjoint(self.names)
        return is_mentioned or is_inside


def find_changed_declaration(rule: TokenRule, snapshot: DocumentSnapshot, row: int) -> ChangedDeclaration | None:
    """Return the declaration that `rule` changes on line `row`, or None if the change has no `ChangeKind`."""
    line = snapshot.lines[row]
    column = rule.column
    if snapshot.get_text_kind(row, column) == "prose":
        return None
    if pinned := _BEFORE_PINNED_VERSION.search(line, 0, column):
        return ChangedDeclaration(ChangeKind.VERSION, frozenset([pinned[0]]), snapshot, range(row, row + 1))
    words = {token for token in rule.old_tokens + rule.new_tokens if is_word(token)}
    is_modifier = bool(words) and words <= _MODIFIERS and not snapshot.is_literal_text(row, column)
    # A modifier may precede the function's node, so the lookup uses the name after it.
    name_columns = (name.start() for name in _NAME.finditer(line, column) if name[0] not in _MODIFIERS)
    anchor_column = next(name_columns, column) if is_modifier else column
    is_signature = snapshot.is_in_signature(row, anchor_column)
    function_rows = snapshot.get_function_rows(row, anchor_column) if is_signature else None
    rows = function_rows or range(snapshot.get_first_comment_row(row), row + 1)
    if not is_modifier and _is_value_change(rule, words, snapshot, row):
        separators = list(_VALUE_SEPARATOR.finditer(line, 0, column))
        targets = line[: separators[-1].start()] if separators else ""
        return ChangedDeclaration(
            ChangeKind.VALUE, frozenset(_NAME.findall(targets)) - get_keywords(snapshot.language), snapshot, rows
        )
    is_primitive_type = bool(words) and all(map(_PRIMITIVE_TYPE.fullmatch, words))
    if is_signature and (is_modifier or is_primitive_type or not rule.is_rename):
        kind = ChangeKind.MODIFIER if is_modifier else ChangeKind.SIGNATURE
        return ChangedDeclaration(
            kind, frozenset([snapshot.get_function_name(row, anchor_column)]) - {""}, snapshot, rows
        )
    if is_primitive_type and not re.search(r"[=(]", line[:column]):
        names = frozenset(_NAME.findall(re.split(r"[=;(`/#]", line)[0])) - get_keywords(snapshot.language) - words
        return ChangedDeclaration(ChangeKind.TYPE, names, snapshot, rows)
    if is_modifier:
        return ChangedDeclaration(ChangeKind.MODIFIER, _find_declared_names(snapshot, line), snapshot, rows)
    return None


def is_respelling(old_line: str, new_line: str) -> bool:
    """Whether the change replaces a construct with its modern equivalent, which applies wherever that is used."""
    old_tokens, new_tokens = (re.findall(r"\w+|\S", line) for line in (old_line, new_line))
    prefix_length = len(commonprefix([old_tokens, new_tokens]))
    suffix_length = len(commonprefix([old_tokens[prefix_length:][::-1], new_tokens[prefix_length:][::-1]]))
    old_text, new_text = (
        "".join(tokens[prefix_length : len(tokens) - suffix_length]) for tokens in (old_tokens, new_tokens)
    )
    return bool(_RESPELLING.fullmatch(f"{old_text}>{new_text}"))


def _is_value_change(rule: TokenRule, words: set[str], snapshot: DocumentSnapshot, row: int) -> bool:
    line_prefix = snapshot.lines[row][: rule.column]
    line_suffix = snapshot.lines[row][rule.column :]
    if snapshot.language.name in _DATA_LANGUAGES:
        return bool(_VALUE_SEPARATOR.search(line_prefix)) or line_prefix.lstrip().startswith("-")
    old_words = [token for token in rule.old_tokens if is_word(token)]
    if old_words and all(map(_CONSTANT.fullmatch, old_words)):
        return True
    if snapshot.is_literal_text(row, rule.column):
        return bool(_BEFORE_STRING_VALUE.search(line_prefix))
    if (
        rule.is_rename
        and line_prefix.endswith(".")
        and _is_new_member_name(rule.old_tokens[0], rule.new_tokens[0], snapshot)
    ):
        return False
    return bool(words and _BEFORE_NAMED_VALUE.search(line_prefix) and _AFTER_NAMED_VALUE.match(line_suffix))


def _is_new_member_name(old_name: str, new_name: str, snapshot: DocumentSnapshot) -> bool:
    """Whether `new_name` is probably a rename of the member `old_name`, and not another member like `Level.INFO`."""
    shared_length = max(len(commonprefix([old_name, new_name])), len(commonprefix([old_name[::-1], new_name[::-1]])))
    is_similar = old_name[0].islower() and shared_length >= _MIN_SHARED_CHARACTERS
    return is_similar and len(re.findall(rf"\.{new_name}\b", snapshot.text)) == 1


def _find_declared_names(snapshot: DocumentSnapshot, line: str) -> frozenset[str]:
    """The last name before the line's first initializer, annotation, parameter list or body."""
    names = _NAME.findall(re.split(r"[=:;({]", line, maxsplit=1)[0])
    return frozenset([name for name in names if name not in get_keywords(snapshot.language)][-1:])
