"""A tree-sitter syntax tree that is reparsed incrementally and on demand."""

import time
from bisect import bisect_left
from functools import cache
from importlib import import_module

import tree_sitter
from tree_sitter import Node, Parser, Tree

from fim_lsp.syntax.languages import Language

# A file that exceeds the size limit or the timeout has no tree, and callers fall back to its lines.
MAX_PARSE_BYTES = 2_000_000
# Measured in CPU time, so that load from other processes does not count.
PARSE_TIMEOUT_SECONDS = 0.25
# The delay after a timeout before the file is parsed again.
PARSE_RETRY_SECONDS = 60
MAX_DEPTH = 200
_READ_CHUNK_BYTES = 1 << 16


@cache
def load_grammar(language: Language) -> tree_sitter.Language:
    module_suffix, _, function_name = language.grammar.partition(":")
    module = import_module(f"tree_sitter_{module_suffix}")
    return tree_sitter.Language(getattr(module, function_name or "language")())


@cache
def get_keywords(language: Language) -> frozenset[str]:
    """Return the grammar's anonymous node types, which include its keywords, plus `self` and `this`."""
    if not language.grammar:
        return frozenset()
    grammar = load_grammar(language)
    anonymous_ids = (kind_id for kind_id in range(grammar.node_kind_count) if not grammar.node_kind_is_named(kind_id))
    return frozenset(["self", "this", *filter(None, map(grammar.node_kind_for_id, anonymous_ids))])


def get_text(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def find_enclosing_nodes(root: Node, start: tuple[int, int], end: tuple[int, int]) -> list[Node]:
    """Return the nodes that contain the points `start` and `end`, from `root` down to at most `MAX_DEPTH` levels.

    tree-sitter's own searches have no depth limit, and each `Node.parent` costs the full depth of the node.
    """
    cursor = root.walk()
    path = [root]
    while len(path) < MAX_DEPTH and cursor.goto_first_child_for_point(start) is not None:
        node = cursor.node
        if node is None or node.start_point > start or node.end_point < end:
            break
        path.append(node)
    return path


class SyntaxTree:
    """Keeps the last tree of one document, so that the next version of its text is parsed incrementally."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self._source = b""
        self._tree: Tree | None = None
        self._retry_time = 0.0

    def parse_text(self, text: str) -> Node | None:
        """Return the root node, or None if the language has no grammar or `text` exceeds the size limit or timeout."""
        if not self.language.grammar or time.monotonic() < self._retry_time:
            return None
        source = text.encode()
        if len(source) > MAX_PARSE_BYTES:
            return None
        if self._tree is None or source != self._source:
            self._tree = self._parse_source(source)
            self._source = source
        return self._tree.root_node if self._tree else None

    def _parse_source(self, source: bytes) -> Tree | None:
        parser = Parser(load_grammar(self.language))
        deadline = time.thread_time() + PARSE_TIMEOUT_SECONDS
        old_tree_arguments = []
        if self._tree:
            # An edit invalidates the nodes of a tree, and a snapshot of the previous text may still use those.
            old_tree = self._tree.copy()
            _edit_tree(old_tree, self._source, source)
            old_tree_arguments.append(old_tree)
        try:
            return parser.parse(  # type: ignore[call-overload]
                lambda offset, _: source[offset : offset + _READ_CHUNK_BYTES],
                *old_tree_arguments,
                progress_callback=lambda *_: time.thread_time() > deadline,
            )
        except ValueError:
            self._retry_time = time.monotonic() + PARSE_RETRY_SECONDS
            return None


def _edit_tree(tree: Tree, old_source: bytes, new_source: bytes) -> None:
    """Apply all changes since the last parse to `tree`, as one edit from the first differing byte to the last."""
    min_length = min(len(old_source), len(new_source))
    start = bisect_left(range(1, min_length + 1), True, key=lambda length: old_source[:length] != new_source[:length])
    suffix_length = bisect_left(
        range(1, min_length - start + 1), True, key=lambda length: old_source[-length:] != new_source[-length:]
    )
    old_end = len(old_source) - suffix_length
    new_end = len(new_source) - suffix_length
    points = _get_point(old_source, start), _get_point(old_source, old_end), _get_point(new_source, new_end)
    tree.edit(start, old_end, new_end, *points)


def _get_point(source: bytes, offset: int) -> tuple[int, int]:
    """Return the row of the byte `offset`, and its column in bytes."""
    return source.count(b"\n", 0, offset), offset - source.rfind(b"\n", 0, offset) - 1
