"""Finds the spans of a source file to mask in infill examples.

The tree-sitter grammars use similar node type names, so each span kind has one rule for all languages.
"""

import random
import re
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from fim_lsp.syntax.definitions import find_definitions
from fim_lsp.syntax.imports import IMPORT_PATTERN

# Start and end offsets, in UTF-8 bytes.
Span = tuple[int, int]

MAX_LINE_BYTES = 120
MAX_BLOCK_LINES = 8
MIN_NAME_BYTES = 4
_BLOCK_TYPE_PATTERN = re.compile(r"block|statement_block|compound_statement|body_statement|statements")


@dataclass
class ParsedSource:
    text: bytes
    root: Node

    @cached_property
    def nodes(self) -> list[Node]:
        """The named nodes, in pre-order."""
        nodes = []
        stack = [self.root]
        while stack:
            node = stack.pop()
            nodes.append(node)
            stack += reversed(node.named_children)
        return nodes

    @cached_property
    def defined_names(self) -> set[bytes]:
        return {definition.name.encode() for definition in find_definitions(self.root)}

    def split_at_span(self, span: Span) -> tuple[str, str, str]:
        """Return the prefix, the text of `span`, and the suffix."""
        start, end = span
        return self.text[:start].decode(), self.text[start:end].decode(), self.text[end:].decode()

    def get_line_span(self, offset: int) -> Span:
        """Return the span of the line that contains `offset`, without its newline."""
        start = self.text.rfind(b"\n", 0, offset) + 1
        end = self.text.find(b"\n", offset)
        if end < 0:
            end = len(self.text)
        return start, end

    def is_import(self, offset: int) -> bool:
        """Return whether the line that contains `offset` is an import."""
        start, end = self.get_line_span(offset)
        return bool(IMPORT_PATTERN.match(self.text[start:end].decode()))

    def find_rest_of_line_span(self, offset: int) -> Iterator[Span]:
        """Yield the span from `offset` to the line end, unless it is under 2 bytes or the line is too long."""
        start, end = self.get_line_span(offset)
        line_suffix = self.text[offset:end].rstrip()
        if end - start <= MAX_LINE_BYTES and len(line_suffix) > 1:
            yield offset, offset + len(line_suffix)


class SpanKind(NamedTuple):
    # The arguments are the source, a random generator, and the names that the project's files define.
    find_spans: Callable[[ParsedSource, random.Random, Set[bytes]], Iterator[Span]]
    is_single_line: bool


def sample_rest_of_line_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """For each line of code, yield the span from a random character other than the first to the line end."""
    for start, end in dict.fromkeys(source.get_line_span(node.start_byte) for node in _iterate_identifiers(source)):
        line = source.text[start:end].decode().rstrip()
        indent_length = len(line) - len(line.lstrip())
        columns = range(indent_length + 1, len(line) - 2)
        if columns and not source.is_import(start):
            line_prefix = line[: rng.choice(columns)]
            yield from source.find_rest_of_line_span(start + len(line_prefix.encode()))


def _find_argument_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """Yield the text between the parentheses of each single-line argument list."""
    for node in source.nodes:
        is_argument_list = re.fullmatch(r"argument_list|(value_)?arguments", node.type) and node.named_child_count
        if is_argument_list and re.fullmatch(rb"\(.{1,%d}\)" % MAX_LINE_BYTES, node.text or b""):
            yield node.start_byte + 1, node.end_byte - 1


def _find_block_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """Yield the statements of each block of 2 to MAX_BLOCK_LINES lines, excluding its docstring."""
    for node in source.nodes:
        statements = [child for child in node.named_children if not _match_docstring(child)]
        if not (_BLOCK_TYPE_PATTERN.fullmatch(node.type) and statements):
            continue
        start = statements[0].start_byte
        block_text = source.text[start : statements[-1].end_byte].rstrip()
        line_start, _ = source.get_line_span(start)
        starts_line = not source.text[line_start:start].strip()
        if starts_line and 1 <= block_text.count(b"\n") < MAX_BLOCK_LINES:
            yield start, start + len(block_text)


def _find_docstring_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """Yield the text of each Python docstring and `/** */` comment."""
    for node in source.nodes:
        if match := _match_docstring(node):
            yield node.start_byte + match.start(1), node.start_byte + match.end(1)


def _find_import_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """Yield the text after the first keyword of each top-level, single-line import."""
    for node in source.root.named_children:
        text = node.text or b""
        keyword_match = re.match(rb"\S+ ", text)
        if keyword_match and source.is_import(node.start_byte) and b"\n" not in text.rstrip():
            yield from source.find_rest_of_line_span(node.start_byte + keyword_match.end())


def _find_cross_file_name_spans(source: ParsedSource, rng: random.Random, project_names: Set[bytes]) -> Iterator[Span]:
    """Yield spans from a name to the line end, if another file defines it and it occurs once outside imports."""
    references_by_name: dict[bytes, list[Node]] = {}
    for node in _iterate_identifiers(source):
        if node.text in project_names and node.text and not _is_inside_import(source, node):
            references_by_name.setdefault(node.text, []).append(node)
    for name, references in references_by_name.items():
        if len(references) == 1 and name not in source.defined_names and len(name) >= MIN_NAME_BYTES:
            yield from source.find_rest_of_line_span(references[0].start_byte)


def _iterate_identifiers(source: ParsedSource) -> Iterator[Node]:
    return (node for node in source.nodes if node.type.endswith(("identifier", "constant")) and not node.child_count)


def _is_inside_import(source: ParsedSource, node: Node) -> bool:
    while node.parent and node.parent != source.root:
        node = node.parent
    return source.is_import(node.start_byte)


def _match_docstring(node: Node) -> re.Match[bytes] | None:
    """Match `node` if it is a short docstring or documentation comment. Group 1 is the text without delimiters."""
    if node.end_point.row - node.start_point.row > MAX_BLOCK_LINES:
        return None
    if node.type == "expression_statement":
        pattern = rb'"""\s*(\S.*?)\s*"""'
    elif "comment" in node.type:
        pattern = rb"/\*\*[\s*]*(\w.*?)\s*\*/"
    else:
        return None
    return re.fullmatch(pattern, node.text or b"", re.DOTALL)


# The keys are values of `fim-lsp eval repo --kinds`.
SPAN_KINDS = {
    "rest-of-line": SpanKind(sample_rest_of_line_spans, is_single_line=True),
    "arguments": SpanKind(_find_argument_spans, is_single_line=True),
    "block": SpanKind(_find_block_spans, is_single_line=False),
    "docstring": SpanKind(_find_docstring_spans, is_single_line=False),
    "import": SpanKind(_find_import_spans, is_single_line=True),
    "foreign-name": SpanKind(_find_cross_file_name_spans, is_single_line=True),
}
