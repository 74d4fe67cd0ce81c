"""The supported languages: their grammars, file names, and string and comment syntax."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath


@dataclass(frozen=True)
class LiteralSyntax:
    """The delimiters of a string or a comment. If `closing` is empty, the literal ends with its line."""

    opening: str
    closing: str = ""
    is_comment: bool = False
    is_multiline: bool = False
    has_escapes: bool = True
    # A pattern for the opening delimiter, where its characters can also mean something else.
    opening_pattern: str = ""


@dataclass(frozen=True, eq=False)
class Language:
    name: str
    # The grammar's module name without `tree_sitter_`, followed by `:function` if its loader is not `language`.
    grammar: str
    # Space-separated LSP language ids other than `name`, file extensions and file names.
    aliases: str
    # An opening delimiter must precede any other that is a prefix of it.
    literal_syntaxes: tuple[LiteralSyntax, ...]

    @property
    def language_group(self) -> str:
        """A name shared by the languages whose files can import each other, such as C and C++."""
        return _LANGUAGE_GROUPS.get(self.name, self.name)


def _define_raw_string(opening: str, closing: str) -> LiteralSyntax:
    return LiteralSyntax(opening, closing, is_multiline=True, has_escapes=False)


def _define_block_comment(opening: str, closing: str) -> LiteralSyntax:
    return LiteralSyntax(opening, closing, is_comment=True, is_multiline=True, has_escapes=False)


_DOUBLE_QUOTE = LiteralSyntax('"', '"')
_SINGLE_QUOTE = LiteralSyntax("'", "'")
_RAW_SINGLE_QUOTE = LiteralSyntax("'", "'", has_escapes=False)
# After a word character, the quote is an apostrophe or a digit separator.
_SINGLE_QUOTE_AT_WORD_START = LiteralSyntax("'", "'", opening_pattern=r"(?<!\w)'")
_TRIPLE_DOUBLE_QUOTE = LiteralSyntax('"""', '"""', is_multiline=True)
_TRIPLE_SINGLE_QUOTE = LiteralSyntax("'''", "'''", is_multiline=True)
_TEMPLATE_STRING = LiteralSyntax("`", "`", is_multiline=True)
# The pattern excludes lifetimes.
_RUST_CHARACTER = LiteralSyntax("'", "'", opening_pattern=r"'(?=\\|.')")

_HASH_COMMENT = LiteralSyntax("#", is_comment=True)
_HASH_COMMENT_AFTER_SPACE = LiteralSyntax("#", is_comment=True, opening_pattern=r"(?<!\S)#")
# The pattern excludes attributes.
_PHP_HASH_COMMENT = LiteralSyntax("#", is_comment=True, opening_pattern=r"#(?!\[)")
_DASH_COMMENT = LiteralSyntax("--", is_comment=True)
_C_BLOCK_COMMENT = _define_block_comment("/*", "*/")
_C_COMMENTS = (LiteralSyntax("//", is_comment=True, opening_pattern=r"(?<!\\)//"), _C_BLOCK_COMMENT)

_C_LITERALS = (*_C_COMMENTS, _DOUBLE_QUOTE, _SINGLE_QUOTE_AT_WORD_START)
_CPP_LITERALS = (_define_raw_string('R"(', ')"'), *_C_LITERALS)
_JAVASCRIPT_LITERALS = (*_C_LITERALS, _TEMPLATE_STRING)
_PYTHON_LITERALS = (_HASH_COMMENT, _TRIPLE_DOUBLE_QUOTE, _TRIPLE_SINGLE_QUOTE, _DOUBLE_QUOTE, _SINGLE_QUOTE)
_BASH_LITERALS = (_HASH_COMMENT_AFTER_SPACE, _DOUBLE_QUOTE, _RAW_SINGLE_QUOTE)
_MARKUP_LITERALS = (_define_block_comment("<!--", "-->"), _DOUBLE_QUOTE)
_LUA_LITERALS = (
    _define_block_comment("--[[", "]]"),
    _DASH_COMMENT,
    _define_raw_string("[[", "]]"),
    _DOUBLE_QUOTE,
    _SINGLE_QUOTE,
)

PLAIN_TEXT = Language("plaintext", "", "", (_DOUBLE_QUOTE,))
LANGUAGES = [
    Language("python", "python", ".py .pyi .pyw", _PYTHON_LITERALS),
    Language("javascript", "javascript", "javascriptreact .js .jsx .mjs .cjs", _JAVASCRIPT_LITERALS),
    Language("typescript", "typescript:language_typescript", ".ts .mts .cts", _JAVASCRIPT_LITERALS),
    Language("tsx", "typescript:language_tsx", "typescriptreact .tsx", _JAVASCRIPT_LITERALS),
    Language("go", "go", ".go", (*_C_LITERALS, _define_raw_string("`", "`"))),
    Language("rust", "rust", ".rs", (*_C_COMMENTS, _DOUBLE_QUOTE, _RUST_CHARACTER)),
    Language("c", "c", ".c", _C_LITERALS),
    Language("cpp", "cpp", "cuda-cpp .cpp .cc .cxx .h .hh .hpp .hxx", _CPP_LITERALS),
    Language("java", "java", ".java", (_TRIPLE_DOUBLE_QUOTE, *_C_LITERALS)),
    Language("csharp", "c_sharp", "cs .cs", (_TRIPLE_DOUBLE_QUOTE, _define_raw_string('@"', '"'), *_C_LITERALS)),
    Language("ruby", "ruby", ".rb .rake gemfile rakefile", (_HASH_COMMENT, _DOUBLE_QUOTE, _SINGLE_QUOTE)),
    Language("php", "php:language_php", ".php", (_PHP_HASH_COMMENT, *_C_LITERALS)),
    Language("bash", "bash", "sh shellscript .sh .bash .bashrc", _BASH_LITERALS),
    Language("lua", "lua", ".lua", _LUA_LITERALS),
    Language("kotlin", "kotlin", ".kt .kts", (_TRIPLE_DOUBLE_QUOTE, *_C_LITERALS)),
    Language("swift", "swift", ".swift", (_TRIPLE_DOUBLE_QUOTE, *_C_COMMENTS, _DOUBLE_QUOTE)),
    Language("html", "html", ".html .htm", _MARKUP_LITERALS),
    Language("css", "css", ".css", (_C_BLOCK_COMMENT, _DOUBLE_QUOTE, _SINGLE_QUOTE)),
    Language("sql", "sql", ".sql", (_DASH_COMMENT, _C_BLOCK_COMMENT, _DOUBLE_QUOTE, _RAW_SINGLE_QUOTE)),
    Language("json", "json", "jsonc .json .jsonc", (*_C_COMMENTS, _DOUBLE_QUOTE)),
    Language("yaml", "yaml", ".yaml .yml", (_HASH_COMMENT_AFTER_SPACE, _DOUBLE_QUOTE, _SINGLE_QUOTE_AT_WORD_START)),
    Language("toml", "toml", ".toml", _PYTHON_LITERALS),
    Language("markdown", "markdown", ".md .markdown", _MARKUP_LITERALS),
]
_LANGUAGE_GROUPS = {"typescript": "javascript", "tsx": "javascript", "cpp": "c", "kotlin": "java"}
_LANGUAGES_BY_ALIAS = {
    alias: language for language in LANGUAGES for alias in [language.name, *language.aliases.split()]
}


@lru_cache(1024)
def detect_language(path: str, language_id: str = "") -> Language:
    """Return the language for the LSP `language_id`, else for the extension or name of `path`, else `PLAIN_TEXT`."""
    file = PurePath(path.lower())
    return _LANGUAGES_BY_ALIAS.get(language_id) or _LANGUAGES_BY_ALIAS.get(file.suffix or file.name, PLAIN_TEXT)
