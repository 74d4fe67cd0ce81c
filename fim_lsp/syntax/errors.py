"""Locates syntax errors."""

import ast
import warnings

from tree_sitter import Node

from fim_lsp.syntax.lines import get_indent_width, get_indentation
from fim_lsp.syntax.tree import SyntaxTree, find_enclosing_nodes


def find_error_rows(tree: SyntaxTree, text: str, changed_rows: range | None = None) -> list[int] | None:
    """Return the first and the last row of each syntax error in `text`, or None if it has no syntax tree.

    Python is also checked with its own parser, which `changed_rows` limits to the statements around those rows.
    """
    root = tree.parse_text(text)
    if root is None:
        return None
    error_rows = []
    stack = [root] if root.has_error else []
    while stack:
        node = stack.pop()
        children_with_errors = [child for child in node.children if child.has_error]
        if node.is_error or not children_with_errors:
            error_rows += [node.start_point.row, node.end_point.row]
        stack += children_with_errors
    if tree.language.name != "python":
        return error_rows
    lines = text.split("\n")
    checked_rows = _expand_to_statements(root, lines, changed_rows) if changed_rows else range(len(lines))
    return error_rows + _find_python_error_rows(lines, checked_rows)


def _expand_to_statements(root: Node, lines: list[str], changed_rows: range) -> range:
    """Return the rows of the statements around `changed_rows`.

    Python's parser is slow and stops at the first error, so it does not get the whole file.
    """
    nonblank_rows = [row for row in changed_rows if lines[row].strip()] or [changed_rows.start]
    first_changed_row, last_changed_row = nonblank_rows[0], nonblank_rows[-1]
    first_row = next((row for row in reversed(range(first_changed_row)) if lines[row].strip()), first_changed_row)
    next_row = next((row for row in range(last_changed_row + 1, len(lines)) if lines[row].strip()), last_changed_row)
    opens_block = get_indent_width(lines[next_row]) > get_indent_width(lines[last_changed_row])
    last_row = next_row if opens_block else last_changed_row

    start_point = (first_row, len(get_indentation(lines[first_row])))
    end_point = (last_row, len(get_indentation(lines[last_row])))
    path = find_enclosing_nodes(root, start_point, end_point)
    block = next((node for node in reversed(path) if node.type == "block"), root)
    rows = [first_row, last_row]
    for statement in block.children:
        if statement.start_point.row <= last_row and statement.end_point.row >= first_row:
            rows += [statement.start_point.row, statement.end_point.row]
    return range(min(rows), max(rows) + 1)


def _find_python_error_rows(lines: list[str], rows: range) -> list[int]:
    """Parse `rows` with `ast`, because the tree-sitter grammar accepts wrong indentation and empty blocks."""
    checked_lines = lines[rows.start : rows.stop]
    first_code_line = next((line for line in checked_lines if line.strip()[:1] not in ("", "#")), "")
    header = "if 1:" if get_indentation(first_code_line) else ""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse("\n".join([header, *checked_lines]))
    except SyntaxError as error:
        # `lineno` is 1-based and counts `header`.
        error_row = rows.start + max(0, (error.lineno or 0) - 2)
        return [error_row, error_row]
    except (ValueError, RecursionError, MemoryError):
        # The text has null characters, or its nesting exceeds the parser's limit.
        pass
    return []
