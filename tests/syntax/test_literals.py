import pytest

from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.literals import find_unclosed_literal


@pytest.mark.parametrize(
    ("path", "text", "expected_opening"),
    [
        ("a.py", "x = 1  # it's", "#"),
        ("a.py", "url = 'docs/#", "'"),
        ("a.py", "x = 'a\\'", "'"),
        ("a.py", "x = 'a\\\\'", None),
        ("a.py", "x = 'a\\", "'"),
        ("a.py", '"""a\n"b', '"""'),
        ("a.py", "'unclosed\nx", None),
        ("a.js", "f('http://", "'"),
        ("a.js", "/* a\n b", "/*"),
        ("a.rs", "fn f<'a>(x: &'a str, c: char = '\"'", None),
        ("a.cpp", "int n = 1'000", None),
        ("a.sh", "echo ${#names", None),
        ("a.lua", "--[[ a\n b", "--[["),
    ],
)
def test_unclosed_literal_at_end_of_text_is_found(path, text, expected_opening):
    literal = find_unclosed_literal(text, detect_language(path))
    assert (literal and literal.syntax.opening) == expected_opening
