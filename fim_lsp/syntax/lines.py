"""Lines and their indentation, in text with LF line endings."""

TAB_WIDTH = 4


def find_line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def get_indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def get_indent_width(line: str) -> int:
    return len(get_indentation(line).expandtabs(TAB_WIDTH))


def get_indent_width_at(text: str, offset: int) -> int:
    """Return the indent width of the line that contains `offset`, counting only characters before `offset`."""
    return get_indent_width(text[find_line_start(text, offset) : offset])
