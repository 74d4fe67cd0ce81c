"""An immutable version of a document, with cached syntax queries by row and column."""

import re
import typing
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, dropwhile
from pathlib import PurePath

from tree_sitter import Node

from fim_lsp.syntax.languages import Language, LiteralSyntax, detect_language
from fim_lsp.syntax.lines import find_line_start
from fim_lsp.syntax.literals import COMMENT_MASK, STRING_MASK, Literal, find_literals, mask_literals
from fim_lsp.syntax.names import is_in_literal
from fim_lsp.syntax.occurrences import find_occurrences
from fim_lsp.syntax.scope_rules import RULES_BY_LANGUAGE
from fim_lsp.syntax.scopes import Binding, Occurrence, Role, resolve_bindings
from fim_lsp.syntax.tree import SyntaxTree, find_enclosing_nodes, get_text

# "prose" is a comment, a docstring or Markdown.
TextKind = typing.Literal["code", "string", "prose"]
_FUNCTION_TYPE = re.compile(
    r"(?!.*(call|invocation|declarator|type|parameter))(.*function|method|constructor|lambda|func_literal)"
)
# Without a grammar, any possible string, regular expression, escape or format specifier is treated as literal text.
_POSSIBLE_LITERAL = re.compile(r"""(?<!\w)\w?(['`])(?:\\.|(?!\1).)*\1|/(?![\s/*])(?:\\.|[^/\\])+/|[\\%]\w+""")


@dataclass(frozen=True, eq=False)
class DocumentSnapshot:
    """The text of a document at one time. Rows and columns are 0-based, and columns count characters."""

    # A URI or a path.
    document_id: str
    # The name that prompts show.
    file_name: str
    text: str
    tree: SyntaxTree

    @classmethod
    def from_file(cls, path: str, text: str) -> "DocumentSnapshot":
        return cls(path, PurePath(path).name, text, SyntaxTree(detect_language(path)))

    @property
    def language(self) -> Language:
        return self.tree.language

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def literals(self) -> list[Literal]:
        return find_literals(self.text, self.language)

    @property
    def has_parse_failed(self) -> bool:
        """The language has a grammar, but the parse exceeded its timeout."""
        return bool(self.language.grammar) and self._root is None

    def is_documentation(self, literal: Literal) -> bool:
        """Whether `literal` is a comment or a docstring."""
        line_prefix = self.text[find_line_start(self.text, literal.start) : literal.start]
        is_docstring = (
            self.language.name == "python" and literal.syntax.is_multiline and line_prefix.strip() in ("", "r")
        )
        return literal.syntax.is_comment or is_docstring

    def get_text_kind(self, row: int, column: int) -> TextKind:
        if self.language.name == "markdown":
            return "prose"
        masked_line = self._masked_lines[row]
        # The end of a line has the kind of its last character.
        character = masked_line[min(column, len(masked_line) - 1)] if masked_line else ""
        if character == COMMENT_MASK:
            return "prose"
        if character == STRING_MASK:
            return "string"
        return "code"

    def is_literal_text(self, row: int, column: int) -> bool:
        """Whether the position is in a string or a regular expression. Interpolations and docstrings do not count."""
        kind = self.get_text_kind(row, column)
        ancestors = self.get_ancestors(row, column)
        if not ancestors:
            possible_literals = _POSSIBLE_LITERAL.finditer(self.lines[row])
            return kind == "string" or any(match.start() <= column < match.end() for match in possible_literals)
        if self.language.name == "yaml" and ancestors[0].type == "string_scalar":
            is_key = self._encoded_text.startswith(b":", ancestors[0].end_byte)
            return not is_key
        is_docstring = kind == "prose" and self.language.name == "python"
        is_block_scalar = ancestors[0].type == "block_scalar"
        return not is_docstring and is_in_literal(ancestors, default=kind == "string" or is_block_scalar)

    def find_occurrences(self, name: str, within: Node | None = None) -> list[Occurrence]:
        """The variables called `name`, in `within` or in the file. Empty without scope rules or a tree."""
        rules = RULES_BY_LANGUAGE.get(self.language.name)
        root = self._root
        if rules is None or root is None:
            return []
        if (name, within) not in self._occurrences:
            self._occurrences[name, within] = find_occurrences(root, self._encoded_text, name, rules, within or root)
        return self._occurrences[name, within]

    def find_outermost_function(self, row: int, column: int) -> Node | None:
        rules = RULES_BY_LANGUAGE.get(self.language.name)
        return next(
            (node for node in self.get_ancestors(row, column)[::-1] if rules and node.type in rules.functions), None
        )

    def get_binding(self, name: str, row: int, column: int) -> Binding | None:
        """The binding of the variable `name` at the position, unless it is imported, a member or not declared here."""
        if name not in self._bindings:
            bindings = resolve_bindings(self.find_occurrences(name))
            imported_bindings = {binding for occurrence, binding in bindings.items() if occurrence.role is Role.IMPORT}
            self._bindings[name] = {
                self.get_position(occurrence.start_byte): binding
                for occurrence, binding in bindings.items()
                if binding and binding not in imported_bindings and not binding.scope.is_class
            }
        return self._bindings[name].get((row, column))

    def get_position(self, byte_offset: int) -> tuple[int, int]:
        """Return the row of `byte_offset`, and its column in characters."""
        row = bisect_right(self._line_start_bytes, byte_offset) - 1
        start = self._line_start_bytes[row]
        if self.lines[row].isascii():
            return row, byte_offset - start
        return row, len(self._encoded_text[start:byte_offset].decode())

    def get_row_at_offset(self, offset: int) -> int:
        return bisect_right(self._line_end_offsets, offset)

    def find_nearest_row(self, line: str, expected_row: int) -> int | None:
        """Return the row with the text `line` that is nearest to `expected_row`, or None if no row has it."""
        rows = (row for row, text in enumerate(self.lines) if text == line)
        return min(rows, key=lambda row: abs(row - expected_row), default=None)

    def get_ancestors(self, row: int, column: int) -> list[Node]:
        """Return the nodes that contain the position, innermost first. Empty if there is no tree."""
        point = (row, len(self.lines[row][:column].encode()))
        return find_enclosing_nodes(self._root, point, point)[::-1] if self._root else []

    def get_function_rows(self, row: int, column: int) -> range | None:
        """Return the rows of the innermost function at the position, with the comments above it."""
        node = next(self._iter_function_and_ancestors(row, column), None)
        return self.get_documented_rows(node) if node else None

    def get_documented_rows(self, node: Node) -> range:
        """The rows of `node`, with the comments above it."""
        return range(self.get_first_comment_row(node.start_point.row), node.end_point.row + 1)

    def get_first_comment_row(self, row: int) -> int:
        """Return the first row of the comments, decorators and attributes directly above `row`, or else `row`."""
        while row and self._masked_lines[row - 1].lstrip().startswith((COMMENT_MASK, "@", "#[")):
            row -= 1
        return row

    def find_dedent_row(self, row: int) -> int:
        """The first row below `row` that starts with a name and is indented no deeper, or the row count."""
        indent_width = len(self.lines[row]) - len(self.lines[row].lstrip())
        statement = re.compile(rf"\s{{0,{indent_width}}}[\w@]")
        later_rows = range(row + 1, len(self.lines))
        return next((later for later in later_rows if statement.match(self._masked_lines[later])), len(self.lines))

    def is_in_signature(self, row: int, column: int) -> bool:
        """Whether the position is in a function, before its body."""
        function = next(self._iter_function_and_ancestors(row, column), None)
        body = function.child_by_field_name("body") if function else None
        if function and body:
            return (row, column) < self.get_position(body.start_byte)
        return bool(function and row == function.start_point.row)

    def get_function_name(self, row: int, column: int) -> str:
        """Return the name that calls use for the function at the position: for a constructor, its class's name."""
        for node in self._iter_function_and_ancestors(row, column):
            name = node.child_by_field_name("name")
            while declarator := (name or node).child_by_field_name("declarator"):
                name = declarator
            if name and get_text(name) not in ("__init__", "constructor", "initialize"):
                return get_text(name).rpartition("::")[2]
        return ""

    def _iter_function_and_ancestors(self, row: int, column: int) -> Iterator[Node]:
        """Return the innermost function at the position, followed by its ancestors."""
        return dropwhile(lambda node: not _FUNCTION_TYPE.match(node.type), self.get_ancestors(row, column))

    @cached_property
    def _root(self) -> Node | None:
        return self.tree.parse_text(self.text)

    @cached_property
    def _occurrences(self) -> dict[tuple[str, Node | None], list[Occurrence]]:
        return {}

    @cached_property
    def _bindings(self) -> dict[str, dict[tuple[int, int], Binding]]:
        return {}

    @cached_property
    def _encoded_text(self) -> bytes:
        return self.text.encode()

    @cached_property
    def _line_start_bytes(self) -> list[int]:
        return list(accumulate((len(line.encode()) + 1 for line in self.lines), initial=0))

    @cached_property
    def _line_end_offsets(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self.lines))

    @cached_property
    def _masked_lines(self) -> list[str]:
        """The lines with their literals masked. Docstrings are masked as comments."""
        comment_syntax = LiteralSyntax("", is_comment=True)
        literals = [
            replace(literal, syntax=comment_syntax) if self.is_documentation(literal) else literal
            for literal in self.literals
        ]
        return mask_literals(self.text, literals).split("\n")
