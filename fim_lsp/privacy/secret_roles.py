"""Literals that are assigned to, passed as or keyed by a secret-like name. The text need not parse."""

import re
from collections.abc import Iterable, Iterator

from fim_lsp.privacy.secret_names import NameKind, SecretName, classify_name
from fim_lsp.privacy.secret_shapes import Span, split_span_by_line

# These bound the work for each name, which keeps the scan linear.
MAX_EXPRESSION_TOKENS = 64
LINE_PREFIX_LENGTH = 200
LONG_LITERAL_LENGTH = 500
MAX_OPENER_DISTANCE = 400

_QUOTES = "\"'`"
_TYPE = r"(?:[ \t]*:[ \t]*[\w&][\w \t&'\[\]|<>?.;]{0,40}?|\[\w*\]|[ \t]+[\w\[\]]{1,20}|[ \t]*\{[ \w;]{1,30}\})"
_ASSIGNMENT = r"[ \t]*(?::=|=>|(?:\|\||\?\?|[?+!])?={1,3})"
# The syntax between a name and its value.
_CONNECTOR = re.compile(
    rf"""(?P<quoted>["'`]\]?)?(?:{_TYPE}??{_ASSIGNMENT}|[ \t]*:(?!:)(?![ \t]*\r?\n[ \t]*\w)"""
    r"""|(?(quoted)[ \t]*(?P<argument>,|(?=\)))|(?:(?P<call>(?=!?\(|(?:\.|::)(?:sign|verify|new|from|equals)\())"""
    r"""|(?P<command>,?[ \t]+(?:\\\r?\n[ \t]*)?(?=["'])))))"""
)
_TOKEN = re.compile(
    r"""(?P<triple>"{3}|'{3})(?P<block>[\s\S]{0,8000}?)(?:(?P=triple)|\Z)"""
    r"""|r\#"(?P<raw>[^\n]{0,4000}?)"\#|%[qQw]?\((?P<percent>[^)\n]{0,4000})\)"""
    r"""|<<[~-]?["']?(?P<tag>[A-Z]{2,20})\b.{0,80}\n(?P<heredoc>[\s\S]{0,8000}?)\n[ \t]*(?P=tag)"""
    r"""|`(?P<backtick>[^`]{0,8000}+)`|(?<![&<])(?P<quote>["'])(?P<string>(?:\\.|(?!(?P=quote))[^\r\n])*+)(?P=quote)?"""
    r"""|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<separator>[,;])|(?P<comment>(?:\#[ \t]|//)[^\r\n]*)"""
    r"""|(?P<continuation>(?:[=+\\]|\|\||\?\?)[ \t]*\r?\n|\n[ \t]*(?:[+.?]|\|\|))|(?P<newline>\n)"""
    r"""|(?P<number>\d{4,}\b)|\w+|\S"""
)
_LITERAL_GROUPS = ("block", "raw", "percent", "heredoc", "backtick", "string")
_LOOKUP = re.compile(
    r"(?i)(?:[\w)\]]\[|(?:env|get|pop|fetch|var|variable|property|header|getstring|config|param|parameter|byid)!?\()\Z"
)
# The text before a user-facing label or a CSS selector.
_LABEL_PREFIX = re.compile(
    r"(?i)(?:\b(?:help|description|label|placeholder|title|prompt) ?[=:] ?|(?:input|prompt|getpass|selector)\()f?\Z"
)
# The text before an opening delimiter. A docstring's closing delimiter follows prose.
_OPERAND_PREFIX = re.compile(r"""(?:[=(\[{,+|>\\]\s*|\?\s+|:[ \t]*|["']:\s*)(?i:[rbufs$@]{0,2}|dedent)\Z""")
_BLOCK_HEADER = re.compile(r"\s*(?:class|if|elif|while|for|with|except)\b[^{(?]*")
_ITEM_PREFIX = re.compile(r"""(?:[(,]|[\s=][\[{]|^)\s*["'`][\w.:#]*\Z""")
_CALL_ARGUMENT_PREFIX = re.compile(r"""\w\((?:(?:[^()\[\]{}]|\([^()]*\))*,)?\s*["'][\w.:#]*\Z""")
# The value is in a sibling attribute, element or key of the name. Group 1 is the value.
_SIBLING_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"""["']\s+(?:value|content)=["']([^"'\n]+)""",
        r"""["']\s*>\s*<value>\s*([^<]+)</""",
        r""">\s*([^<>]+)</[\w:-]*(?i:pass|pwd|secret|token|key)""",
        r"""["']?,?\s+["']?value["']?:[ \t]+["']([^"'\n]+)""",
        r"""["']?[ \t]*\r?\n[ \t]+value:[ \t]+([^\s"'|>][^\r\n]*)""",
        r""""[ \t]*\{[^{}]{0,300}?\bdefault[ \t]*=[ \t]*"([^"\n]+)""",
    )
]
# It matches after most uses of a variable, where none of the slower patterns can match.
_NO_VALUE = re.compile(r"""[)\]]|\r?\n(?!\s*["']?value)|,(?!\s+(?:[\\"']|value))|\.(?!sign|verify|new|from|equals)""")
_BLOCK_SCALAR = re.compile(r":[ \t]+[|>][+-]?[ \t]*\r?\n(([ \t]+)\S.*(?:\n\2.*)*)")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.:-]*")
_INTERPOLATION = re.compile(r"(?:Bearer |Basic |[Tt]oken )?(?:[$#]?\{[\w.\[\]() ]*\}|\$[A-Z_][A-Z_\d]*|%[sv])?")
_ENCODING_NAME = re.compile(r"(?i)utf-?8|ascii|latin-?1|base64|hex")
_UNQUOTED_VALUE = re.compile(
    r"""(?:\\["'][ \t]*:[ \t]*\\["']|(?P<sign>:-|=|:[ \t]*|[ \t]+))(?:(?:Bearer|Basic|[Tt]oken) )?"""
    r"""(?![$({\[<>=:|%*])(?P<value>[^\s"'`;\\}]+)"""
)
_SHELL_PREFIX = re.compile(r"(?:^[ \t]*|(?:export|local|readonly|env|ENV|-e) |^[A-Z_]+=\S+ )\Z")
_PROPERTY_PREFIX = re.compile(r"(?!self\.|this\.)(?:[a-z][\w-]*\.){2,}")
_DIRECTIVE_PREFIX = re.compile(r"\s*(?:ENV|SetEnv|\w+_header|fastcgi_param)[ \t]+")
_TYPE_NAME = re.compile(r"(?:[A-Z][a-z]{2,})+,?")
_COMMENT_PREFIX = re.compile(r"(?:^|\s)(?:#|//|--\s|/?\*\s)")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n#]|\Z)")


def find_role_spans(text: str, names: Iterable[SecretName]) -> Iterator[tuple[Span, NameKind]]:
    """`names` are those of `find_secret_names(text)`."""
    long_literal = range(0)
    for start, end, kind in names:
        if _NO_VALUE.match(text, end):
            continue
        prefix = text[max(0, start - LINE_PREFIX_LENGTH) : start].rpartition("\n")[2].lstrip("\ufeff")
        is_in_string = any(prefix.count(quote) % 2 for quote in '"`') or prefix.replace("&'", "").count("'") % 2 == 1
        # Each name inside a long literal would scan the rest of it again.
        spans = [] if start in long_literal else list(_find_literals(text, start, end, prefix, is_in_string, kind))
        long_literal = next((range(*span) for span in spans if span[1] - span[0] > LONG_LITERAL_LENGTH), long_literal)
        spans += _find_unquoted_value(text, start, end, prefix, is_in_string, kind)
        spans += _find_structured_value(text, end)
        if spans and kind in (NameKind.PASSWORD, NameKind.LOGIN) and _is_list_item(text, start, end):
            kind = NameKind.LIST_ITEM
        for span in spans:
            yield from ((line_span, kind) for line_span in split_span_by_line(text, *span))


def _is_list_item(text: str, start: int, end: int) -> bool:
    is_item = text.startswith(('",', "',"), end) and not text.startswith("--", start)
    return is_item and not _CALL_ARGUMENT_PREFIX.search(text, max(0, start - MAX_OPENER_DISTANCE), start)


def _find_structured_value(text: str, end: int) -> Iterator[Span]:
    """Yield the value in XML, a YAML block scalar, a name and value pair, or a Terraform variable."""
    for pattern in (*_SIBLING_VALUES, _BLOCK_SCALAR):
        if (match := pattern.match(text, end, end + 4000)) and not _INTERPOLATION.fullmatch(match[1].strip()):
            yield match.span(1)


def _find_unquoted_value(
    text: str, start: int, end: int, prefix: str, is_in_string: bool, kind: NameKind
) -> Iterator[Span]:
    """Yield the value in a shell assignment, a flag, a connection string, a comment or YAML.

    Elsewhere, an unquoted word is a variable.
    """
    if not (match := _UNQUOTED_VALUE.match(text, end, end + 4000)):
        return
    name = text[start:end]
    sign = match["sign"]
    value = match["value"]
    has_symbols = not re.fullmatch(r"[A-Za-z_.]+[,.)]*|[\w.]+[(\[<].*|[A-Za-z]+\d{1,3},?", value) or len(value) > 24
    is_placeholder_default = sign == ":" and re.search(r"\$\{[\w.]*\Z", prefix) and value[0] not in "?+"
    if sign is None or sign == ":-" or is_placeholder_default:
        is_literal = True
    elif sign == "=":
        is_shell = bool(_SHELL_PREFIX.search(prefix)) and not value.endswith((",", ")"))
        is_shell = is_shell and (name.isupper() or bool(prefix.strip()) or has_symbols)
        is_assignment = is_shell or bool(_PROPERTY_PREFIX.fullmatch(prefix))
        is_literal = is_assignment or is_in_string or name.startswith("--") or prefix.endswith(("?", "&", ";"))
    elif sign.startswith(":"):
        is_last = bool(_LINE_END.match(text, match.end())) and not value.endswith(",")
        is_text = is_in_string or (is_last and (prefix.strip() in ("", "-") or bool(_COMMENT_PREFIX.search(prefix))))
        is_text = is_text and not _TYPE_NAME.fullmatch(value)
        is_literal = is_text and (has_symbols or (kind is NameKind.PASSWORD and bool(re.search(r"[a-z]{4}\d", value))))
    else:
        is_literal = (name.startswith("--") or bool(_DIRECTIVE_PREFIX.fullmatch(prefix))) and not value.startswith("-")
    if is_literal:
        length = len(value.partition("&")[0] if prefix.endswith(("?", "&")) else value)
        yield match.start("value"), match.start("value") + length


def _find_literals(text: str, start: int, end: int, prefix: str, is_in_string: bool, kind: NameKind) -> Iterator[Span]:
    """Yield the literals of the expression that follows the name `text[start:end]`."""
    if not (connector := _CONNECTOR.match(text, end, end + 200)):
        return
    is_call = connector["call"] is not None
    is_argument = connector["argument"] is not None
    if is_in_string and not connector["quoted"] and (connector["command"] or _closes_string(text, connector, prefix)):
        return
    if is_argument and not (text.startswith("--", start) or _ITEM_PREFIX.search(prefix)):
        return
    if connector[0].endswith(":") and _BLOCK_HEADER.fullmatch(prefix) and _LINE_END.match(text, connector.end()):
        return
    has_several_values = bool(connector["command"] or re.fullmatch(r"\s*(?:\w+ )?(?:\w+, )+", prefix))
    terminators = ("newline",) if has_several_values else ("newline", "separator")
    # The expression of an argument may continue after the parenthesis that closes its call.
    min_depth = -1 if is_argument else 0
    depth = 0
    has_value = False
    position = connector.end()
    for _ in range(MAX_EXPRESSION_TOKENS):
        if not (token := _TOKEN.search(text, position)):
            return
        position = token.end()
        token_type = token.lastgroup
        group = next((group for group in _LITERAL_GROUPS if token[group] is not None), None)
        if group in ("block", "backtick") and not _is_opening_delimiter(text, token):
            return
        if token_type == "number" and kind is NameKind.PASSWORD and not has_value:
            yield token.span()
        elif group and not _is_reference(text, token, token[group]):
            yield token.span(group)
        elif token_type == "open":
            # A function's body is not its argument.
            if token[0] == "{" and depth == 0 and has_value and not is_argument:
                return
            depth += 1
        elif token_type == "close":
            depth -= 1
            # A default may follow a lookup, as in `getenv("TOKEN") or "…"`.
            if depth < min_depth or (is_call and depth == 0):
                return
        elif depth <= 0 and has_value and token_type in terminators:
            return
        has_value = has_value or token_type not in ("newline", "comment", "continuation")


def _is_opening_delimiter(text: str, token: re.Match[str]) -> bool:
    """False for the end of the docstring or template that contains the name: the text after it is code."""
    return "\n" not in token[0] or bool(_OPERAND_PREFIX.search(text, max(0, token.start() - 80), token.start()))


def _closes_string(text: str, connector: re.Match[str], prefix: str) -> bool:
    """False where a nested string follows, as in `"login(password='…')"`."""
    following = text[connector.end() : connector.end() + 8].lstrip(" (")[:1]
    return following not in _QUOTES or prefix.count(following) % 2 == 1


def _is_reference(text: str, token: re.Match[str], value: str) -> bool:
    """Whether the literal only locates, labels or encodes the secret: `environ["API_KEY"]` or `"${TOKEN}"`."""
    if _INTERPOLATION.fullmatch(value) or _ENCODING_NAME.fullmatch(value):
        return True
    preceding = text[max(0, token.start() - 16) : token.start()]
    if _LABEL_PREFIX.search(preceding):
        return True
    is_lookup = _LOOKUP.search(preceding)
    return bool(is_lookup and _IDENTIFIER.fullmatch(value) and (value.isupper() or classify_name(value[:200])))
