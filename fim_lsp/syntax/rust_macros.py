"""Variables in Rust macro arguments, which the grammar parses as flat tokens."""

import re

from tree_sitter import Node

from fim_lsp.syntax.tree import get_text

_FORMAT_ARGUMENT_INDEX = {
    name: index
    for index, names in enumerate(
        [
            """format format_args print println eprint eprintln panic unreachable todo unimplemented
            anyhow bail trace debug info warn error""",
            "write writeln assert debug_assert ensure",
            "assert_eq assert_ne debug_assert_eq debug_assert_ne",
        ]
    )
    for name in names.split()
}
_PLACEHOLDER = re.compile(rb"\{\{|\\u\{\w*\}|\{([^{}:]*)(?::([^{}]*))?\}")
_WIDTH_ARGUMENT = re.compile(rb"([A-Za-z_\x80-\xff][\w\x80-\xff]*)\$")


def is_macro_label(token: Node) -> bool:
    """Whether `token` is a member, a path segment, a field name or a named format argument."""
    previous, following = get_text(token.prev_sibling), get_text(token.next_sibling)
    if previous in (".", "::", "'") or following in ("::", "!"):
        return True
    return previous in ("{", ",") and (following == ":" or (following == "=" and previous == ","))


def is_macro_shorthand(token: Node, token_tree: Node) -> bool:
    """Whether `token` stands alone in a struct literal, as in `Point { x }`."""
    is_alone = get_text(token.prev_sibling) in ("{", ",") and get_text(token.next_sibling) in ("}", ",")
    return is_alone and get_text(token_tree.child(0)) == "{" and get_text(token_tree.prev_sibling)[:1].isupper()


def is_macro_closure_parameter(token: Node) -> bool:
    opening_bar = token.prev_sibling
    if opening_bar is None or get_text(opening_bar) != "|" or get_text(token.next_sibling) != "|":
        return False
    return get_text(opening_bar.prev_sibling) in ("(", ",", "move")


def find_format_captures(literal: Node, token_tree: Node, name: str) -> list[int]:
    """The byte offsets at which `literal`, if it is a macro's format string, captures the variable `name`."""
    bang = token_tree.prev_sibling
    macro = get_text(bang.prev_sibling).rpartition("::")[2] if bang and get_text(bang) == "!" else ""
    if macro not in _FORMAT_ARGUMENT_INDEX:
        return []
    tokens = token_tree.children
    argument_index = sum(token.type == "," for token in tokens[: tokens.index(literal)])
    is_named_argument = any(get_text(token) == name and get_text(token.next_sibling) == "=" for token in tokens)
    if argument_index != _FORMAT_ARGUMENT_INDEX[macro] or is_named_argument:
        return []
    text = literal.text or b""
    offsets = []
    for placeholder in _PLACEHOLDER.finditer(text):
        if placeholder[1] == name.encode():
            offsets.append(placeholder.start(1))
        if placeholder[2]:
            widths = _WIDTH_ARGUMENT.finditer(text, *placeholder.span(2))
            offsets += [width.start() for width in widths if width[1] == name.encode()]
    return [literal.start_byte + offset for offset in offsets]
