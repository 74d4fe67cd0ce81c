import ast

import pytest

from tests.fakes.scripted_engine import apply_scripted_completion


@pytest.mark.parametrize("invoked", [False, True])
@pytest.mark.parametrize(
    ("path", "source", "script", "expected"),
    [
        ("a.py", "math.hypot($0)\n", "w, h)", "math.hypot(w, h)\n"),
        ("a.py", "math.hypot($0)\n", "w, h", "math.hypot(w, h)\n"),
        ("a.py", "math.hypot($0)\n", "abs(w), abs(h)", "math.hypot(abs(w), abs(h))\n"),
        ("a.py", "f(g($0))\n", "x) + 1", "f(g(x) + 1)\n"),
        ("a.py", "f($0)\n", "':)'", "f(':)')\n"),
        ("a.py", "def f($0):\n    pass\n", "x) -> int:", "def f(x) -> int:\n    pass\n"),
        ("a.py", 'print("$0")\n', 'hello", end="")', 'print("hello", end="")\n'),
        ("a.py", 'print("$0")\n', 'say \\"hi', 'print("say \\"hi")\n'),
        ("a.py", 'f"{$0}"\n', 'name}!"', 'f"{name}!"\n'),
        ("a.py", '"""$0"""\n', 'Doc."""', '"""Doc."""\n'),
        ("a.py", "# see f($0)\n", "x) too", "# see f(x) too\n"),
        ("a.py", "a[f($0]\n", "x)]", "a[f(x)]\n"),
        ("a.js", "let b = $0;\n", "2;", "let b = 2;\n"),
        ("a.js", "let o = { $0 }\n", "a, b }", "let o = { a, b }\n"),
        ("a.js", "let o = {$0 }\n", "a}", "let o = {a }\n"),
        ("a.java", "List<$0>\n", "String> names;", "List<String> names;\n"),
        ("a.md", "[docs]($0)\n", "docs/a.md) has more.", "[docs](docs/a.md) has more.\n"),
        ("a.cpp", "using M = vector<$0>;\n", "vector<int>", "using M = vector<vector<int>>;\n"),
        ("a.py", '"""$0"""\n', 'Use "a" here.', '"""Use "a" here."""\n'),
        ("a.sh", 'D="$($0)"\n', 'dirname "$1")"', 'D="$(dirname "$1")"\n'),
        ("a.py", 'print(f"Hi, {na$0}!")\n', 'me}! Welcome")', 'print(f"Hi, {name}!")\n'),
        ("a.html", "<div>$0</div>\n", "<div>x</div></div>", "<div><div>x</div></div>\n"),
        # A line suffix with more than closing characters
        ("a.py", "f($0, b)\n", "a, b)", "f(a, b)\n"),
        ("a.py", "f($0) + 1\n", "g(a)) + 2", "f(g(a)) + 1\n"),
        ("a.py", "x = 'a$0 c'\n", "b'", "x = 'ab c'\n"),
        ("a.c", "if ($0) {\n}\n", "x > 0) {", "if (x > 0) {\n}\n"),
        # A closing delimiter on a later line
        ("a.py", "f($0\n)\n", "a)", "f(a\n)\n"),
        ("a.py", "f(\n    g($0\n)\n", "a),", "f(\n    g(a),\n)\n"),
        ("a.py", '"""Doc$0\n"""\n', 's."""', '"""Docs.\n"""\n'),
        (
            "a.c",
            "void f() {\n  if (a) {\n    b();\n  $0\n}\n",
            "}",
            "void f() {\n  if (a) {\n    b();\n  }\n}\n",
        ),
        # A different kind of bracket on a later line, or a bracket that the line reopens
        (
            "a.c",
            "void f() {\n  if (a$0\n    b();\n  }\n}\n",
            " > 0) {",
            "void f() {\n  if (a > 0) {\n    b();\n  }\n}\n",
        ),
        ("a.c", "if (a) {\n  b();\n$0\n  c();\n}\n", "} else {", "if (a) {\n  b();\n} else {\n  c();\n}\n"),
    ],
)
def test_closing_bracket_or_quote_is_not_duplicated(path, source, script, expected, invoked):
    assert apply_scripted_completion(path, source, script, invoked) == expected


@pytest.mark.parametrize("script", ["w, h)", "abs(w), abs(h)"])
def test_completion_inside_an_auto_closed_call_parses(script):
    source = "import math\n\ndef diagonal(w, h):\n    return math.hypot($0)\n"
    call = ast.parse(apply_scripted_completion("area.py", source, script)).body[1].body[0].value
    assert len(call.args) == 2


@pytest.mark.parametrize(
    ("source", "script", "expected"),
    [
        ("thr$0eshold\n", "eshold = 3", None),
        ("th$0old = 3\n", "reshold = 4", "threshold = 3\n"),
        ("f($0b)\n", "a, b)", "f(a, b)\n"),
        ("f($0b)\n", "ab, ", "f(ab, b)\n"),
        ("f($0)\n", ")", None),
    ],
)
def test_rest_of_the_word_after_the_cursor_is_not_duplicated(source, script, expected):
    assert apply_scripted_completion("a.py", source, script, invoked=True) == expected


def test_block_replaces_the_auto_closed_brace():
    result = apply_scripted_completion("a.js", "if (x) {$0}\n", "\n  go();\n}\nmore();", invoked=True)
    assert result == "if (x) {\n  go();\n}\n"


def test_spaces_are_converted_to_tabs_in_a_tab_indented_file():
    source = "package main\n\nfunc sum(xs []int) int {\n\tt := 0\n\t$0\n\treturn t\n}\n"
    result = apply_scripted_completion("sum.go", source, "for _, x := range xs {\n        t += x\n    }", invoked=True)
    assert result == source.replace("$0", "for _, x := range xs {\n\t\tt += x\n\t}")


def test_tabs_are_converted_to_spaces_in_a_space_indented_file():
    source = "function f() {\n  $0\n}\n"
    result = apply_scripted_completion("a.js", source, "if (a) {\n\t\tb()\n\t}", invoked=True)
    assert result == source.replace("$0", "if (a) {\n    b()\n  }")


def test_indentation_is_unchanged_in_a_file_with_tabs_and_spaces():
    source = "a {\n\tb\n    c\n}\n$0\n"
    result = apply_scripted_completion("a.txt", source, "d {\n    e\n}", invoked=True)
    assert result == source.replace("$0", "d {\n    e\n}")


@pytest.mark.parametrize("invoked", [False, True])
def test_completion_can_dedent_the_cursor_line(invoked):
    source = "def f(x):\n    if x:\n        return 1\n        $0\n"
    result = apply_scripted_completion("a.py", source, "!^   | return| 2", invoked)
    assert result == "def f(x):\n    if x:\n        return 1\n    return 2\n"


@pytest.mark.parametrize(
    ("source", "script", "expected"),
    [
        ("log(xs.m$0);\n", "!ap|(x|? =>", "log(xs.map);\n"),
        ("add(a, $0) // flag\n", '!action|="|store|? true', "add(a, action=) // flag\n"),
        ("get('/', ($0))\n", "req, res) => {\n", "get('/', (req, res) =>)\n"),
        ("if ($0)\n", "ready) {\n", "if (ready) {\n"),
        ("xs.m$0\n", "!ap|(x|? =>", "xs.map(x\n"),
    ],
)
def test_unclosed_bracket_in_a_completion_never_encloses_the_line_suffix(source, script, expected):
    assert apply_scripted_completion("a.js", source, script) == expected


def test_line_inserted_before_a_statement_ends_with_a_newline():
    source = "def f():\n    $0return data\n"
    result = apply_scripted_completion("a.py", source, "data = load()\n    ", invoked=True)
    assert result == "def f():\n    data = load()\n    return data\n"
    assert apply_scripted_completion("a.py", source, "return data\n", invoked=True) is None


def test_tab_in_a_makefile_is_not_converted():
    source = "SRC = a.c \\\n      b.c\n\nclean:\n$0\n"
    assert apply_scripted_completion("Makefile", source, "\trm -f *.o") == source.replace("$0", "\trm -f *.o")
