"""Finds the rows at which a prompt window can start or end.

A boundary is between statements where possible. It is in a string or a comment only if that fills the window.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from itertools import islice

from tree_sitter import Node

from fim_lsp.syntax.definitions import MAX_SIGNATURE_LINES
from fim_lsp.syntax.imports import IMPORT_PATTERN, extract_imported_names
from fim_lsp.syntax.lines import get_indent_width, get_indentation
from fim_lsp.syntax.tree import find_enclosing_nodes

# The grammars use similar node type names, so these patterns apply to all of them.
_LITERAL_TYPE = re.compile(r"string|comment|heredoc|block_scalar|code_block|raw_text")
_STATEMENT_CONTAINER_TYPE = re.compile(
    r"(^|_)(block|body|statements|unit|program|module|file|chunk|document|stylesheet|section|table|element"
    r"|mapping|sequence|group|then)$|^(compound|body)_statement|(declaration|statement|variant)_list"
    r"|^(object|array|list|preproc_if.*|ERROR)$"
)
# These nodes start with their first statement and have no header line, as a Python block does.
_HEADERLESS_BLOCK_TYPES = ("block", "statements", "statement_list", "body_statement", "block_mapping", "block_node")
_MAX_IMPORT_SEARCH_NODES = 200
_MAX_USAGE_SEARCH_LINES = 3000


class _BoundaryCost(IntEnum):
    BETWEEN_STATEMENTS = 0
    INSIDE_STATEMENT = 1
    # Also between a comment and the line directly below it.
    INSIDE_LITERAL = 2


class Outline:
    """The line structure of `text`, from its syntax tree `root`, or from indentation if `root` is None."""

    def __init__(self, text: str, root: Node | None) -> None:
        self.lines = text.split("\n")
        self._root = root
        self._get_node_path = cache(self._find_node_path)

    def find_best_boundary(self, rows: range, target_row: int, tolerance: int) -> int:
        """Return the one of `rows` above which to split the text.

        The criteria, in order: lowest cost, within `tolerance` rows of `target_row`, least nested, nearest.
        """

        def get_sort_key(row: int) -> tuple[int, bool, int, int]:
            depth = len(self._get_enclosing_nodes(row)) if self._root else get_indent_width(self.lines[row])
            distance = abs(row - target_row)
            return self._get_boundary_cost(row), distance > tolerance, depth, distance

        return min(rows, key=get_sort_key)

    def join_rows(self, rows: Iterable[int]) -> str:
        return "".join(self.lines[row] + "\n" for row in sorted(rows))

    def find_enclosing_signatures(self, row: int) -> list[range]:
        """Return the header rows of each definition, block or literal that starts above `row` and contains it."""
        signatures: dict[int, range] = {}
        indent_width = get_indent_width(self.lines[row])
        for node in self._get_enclosing_nodes(row):
            first_row = node.start_point.row
            if body := node.child_by_field_name("body"):
                body_row = body.start_point.row
                has_opening_brace = self.lines[body_row].rstrip().endswith("{")
                last_row = max(first_row, body_row if has_opening_brace else body_row - 1)
                signatures[first_row] = range(first_row, min(last_row + 1, first_row + MAX_SIGNATURE_LINES, row))
            elif (
                node.type == "section"
                or _LITERAL_TYPE.search(node.type)
                or (get_indent_width(self.lines[first_row]) < indent_width and node.type not in _HEADERLESS_BLOCK_TYPES)
            ):
                signatures.setdefault(first_row, range(first_row, first_row + 1))
        return list(signatures.values())

    def find_imports_above(self, row: int) -> list[range]:
        """Return the rows of each import statement that ends above `row`."""
        if self._root is None:
            return []
        # The enclosing nodes are searched too, because an include guard or a namespace may wrap the whole file.
        containers = [node for node in self._get_enclosing_nodes(row) if _STATEMENT_CONTAINER_TYPE.search(node.type)]
        imports_by_start_row = {}
        for container in [self._root, *containers]:
            for node in islice(_iter_children(container), _MAX_IMPORT_SEARCH_NODES):
                end_row = node.end_point.row + 1 if node.end_point.column > 0 else node.end_point.row
                rows = range(node.start_point.row, end_row)
                is_statement = node.is_named and not _LITERAL_TYPE.search(node.type) and node.type != "paragraph"
                if rows and rows.stop <= row and is_statement and IMPORT_PATTERN.match(self.lines[rows.start]):
                    imports_by_start_row[rows.start] = rows
        return list(imports_by_start_row.values())

    def find_unused_import_names(self, imports: list[range]) -> set[str]:
        """Return the names from `imports` that the text below does not use yet. The user is likely to type those."""
        start_row = max((rows.stop for rows in imports), default=0)
        text_below = "\n".join(self.lines[start_row : start_row + _MAX_USAGE_SEARCH_LINES])
        names = (name for rows in imports for name in extract_imported_names(self.join_rows(rows)))
        return {name for name in names if name not in text_below}

    def _get_boundary_cost(self, row: int) -> _BoundaryCost:
        is_blank = not self.lines[row].strip()
        if self._root is None:
            return _BoundaryCost.INSIDE_STATEMENT if is_blank else _BoundaryCost.BETWEEN_STATEMENTS
        if self._is_inside_literal(row) or self._is_below_comment(row):
            return _BoundaryCost.INSIDE_LITERAL
        path = self._get_node_path(row)
        enclosing_nodes = [node for node in path if node.start_point.row < row] or path[:1]
        inner_nodes = path[len(enclosing_nodes) :]
        starts_statement = inner_nodes and inner_nodes[0].is_named and inner_nodes[0].type != "end_tag"
        if starts_statement and not is_blank and _STATEMENT_CONTAINER_TYPE.search(enclosing_nodes[-1].type):
            return _BoundaryCost.BETWEEN_STATEMENTS
        return _BoundaryCost.INSIDE_STATEMENT

    def _is_inside_literal(self, row: int) -> bool:
        return any(_LITERAL_TYPE.search(node.type) for node in self._get_enclosing_nodes(row))

    def _is_below_comment(self, row: int) -> bool:
        if row == 0 or not self.lines[row - 1].strip() or not self.lines[row].strip():
            return False
        return any("comment" in node.type for node in self._get_node_path(row - 1))

    def _get_enclosing_nodes(self, row: int) -> list[Node]:
        """Return the nodes of the path to `row` that start above it, without the root."""
        return [node for node in self._get_node_path(row)[1:] if node.start_point.row < row]

    def _find_node_path(self, row: int) -> list[Node]:
        """Return the nodes that contain the first character after the indentation of `row`, outermost first."""
        if self._root is None:
            return []
        column = len(get_indentation(self.lines[row]))
        return find_enclosing_nodes(self._root, (row, column), (row, column + 1))


def _iter_children(node: Node) -> Iterator[Node]:
    cursor = node.walk()
    has_child = cursor.goto_first_child()
    while has_child and cursor.node:
        yield cursor.node
        has_child = cursor.goto_next_sibling()
