"""Decides whether a word in a comment, a docstring or Markdown refers to a variable or is natural language."""

import re

QUOTED_VALUE = re.compile(r"""(?<!\w)(?:'[^'\n]*'|"(?!")[^"\n]*")(?!\w)""")
# Each pair is the pattern before the name and the pattern after it.
_PARAMETER_TAGS = [
    (r":(?:param|parameter|arg|argument|key|keyword|type)\s+(?:[^:]*\s)?[\\*]*", r":"),
    (r"[@\\](?:param|arg|argument)(?:\[[\w, ]+\])?\s+(?:\{.*\}\s+)?\[?(?:\.\.\.)?\$?", r""),
    (r"<param(?:ref)?\s+name=\"", r"\""),
    (r"- [Pp]arameter ", r":"),
    # An entry of a Google or NumPy docstring.
    (r"^\s*(?:[-*]\s+)?(?:\w+, )*\*{0,2}", r"(?:, \w+)*\s*(?:\([^()]*\))?\s*:(?:\s|$)"),
]
_CODE_MARKUP = [(r"`\*{0,2}", r"(?:[.\[(][^`]*)?`"), (r"\{@(?:code|link)\s+", r"\s*\}"), (r"<code>", r"</code>")]
_EMPHASIS = [(r"(?<![\w*])\*", r"\*(?![\w*])"), (r"(?<![\w\]])\[", r"\](?![(\w])")]
# An inner underscore, camelCase or a leading `$`, which no natural-language word has.
_IDENTIFIER_SHAPE = re.compile(r"[^\W_]_+[^\W_]|[a-z][A-Z]|^\$")
_CONTEXT_CHARACTERS = 120


def is_name_reference(line: str, column: int, name: str, *, is_parameter: bool) -> bool:
    """Whether `name`, at `column` of a line of documentation, refers to the variable."""
    end = column + len(name)
    before = line[max(0, column - _CONTEXT_CHARACTERS) : column]
    after = line[end : end + _CONTEXT_CHARACTERS]

    def is_marked(markers: list[tuple[str, str]]) -> bool:
        return any(re.match(suffix, after) and re.search(f"(?:{prefix})$", before) for prefix, suffix in markers)

    if is_marked(_PARAMETER_TAGS):
        return is_parameter
    if any(quoted.start() < len(before) < quoted.end() for quoted in QUOTED_VALUE.finditer(before + name + after)):
        return False
    is_in_path = before.endswith((".", "/", "\\", "%", "-", "?", "&")) or after.startswith("/")
    return is_marked(_CODE_MARKUP + _EMPHASIS) or (bool(_IDENTIFIER_SHAPE.search(name)) and not is_in_path)
