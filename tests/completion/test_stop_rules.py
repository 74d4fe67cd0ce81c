import ast

import pytest

from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion, apply_scripted_completion


def assert_completion(path, source, script, expected, invoked=False, **settings):
    """Assert that the completion at `$0` inserts `expected`, or that there is none if `expected` is None."""
    expected_result = None if expected is None else source.replace("$0", expected)
    assert apply_scripted_completion(path, source, script, invoked, **settings) == expected_result


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a + b\ny = 2", "a + b"),
        ("!a| +|? b", "a +"),
        ("!a|.get|?Name", "a."),
        ("!a|.get|?_name", "a."),
        ("!a|.get|?(", "a.get"),
        ("!get|?Name", None),
        ("!?a", None),
        ("!a| +| |?b", "a + "),
        ("a + b \n", "a + b"),
        ("!a|? b", None),
        ("a\n", "a"),
        ("\ny = 2", None),
        ("!'你好|?世界", "'你好"),
    ],
)
def test_automatic_request_gets_the_confident_words_of_one_line(script, expected):
    assert_completion("a.py", "x = $0\n", script, expected)


@pytest.mark.parametrize(
    ("path", "source", "expected", "excess_output"),
    [
        ("a.py", "x = $0\nz = 3\n", "f(\n    1,\n)", "\ny = 2"),
        ("a.py", "$0\nz = 3\n", "if a:\n    b()\n\n    c()\nelse:\n    d()", "\n\nelsewhere()"),
        ("a.py", "$0\n", "@cache\ndef f():\n    return 1", "\n\n\ndef g():"),
        ("a.py", "def f():\n    $0\n\ndef g(): ...\n", "a = 1\n    return a", "\n\ndef h():"),
        ("a.py", "def f():$0\n", "\n    a = 1\n    return a", "\n\nf()"),
        ("a.py", "def f():\n    $0\n    return 1\n", '"""One.\n\n    Two (\n    """', "\n    x = 1"),
        ("a.py", 'def f():\n    """$0\n    return 1\n', 'One.\n\n    Two.\n    """', "\n    x = 1"),
        (
            "a.py",
            'def f():\n    """\n    One.\n    $0\n    Three.\n    """\n',
            "Two.",
            '\n    """\n    x = 1',
        ),
        ("a.py", "if $0\n    b()\n", "a:", "\n    c()"),
        ("a.py", "# We retry because $0\nx = 1\n", "it fails.", "\n# And more."),
        ("a.ts", "function f() {\n  $0\n}\n", "if (a) {\n    b()\n  }\n  c()", "\n}\n\nf()"),
        ("a.ts", "const x = $0\nz()\n", "a\n  .b()\n  .c()", "\ny()"),
        ("a.cs", "$0\n", "void F()\n{\n    G();\n}", "\nvoid H()"),
        ("a.lua", "$0\nz()\n", "for i = 1, 3 do\n  print(i)\nend", "\nending()"),
        ("a.html", "$0\n", "<ul>\n  <li>a</li>\n</ul>", "\n<p>"),
        ("a.md", "It is $0\n", "done.", "\n\n# Next"),
    ],
)
def test_invoked_request_gets_the_whole_statement_block_or_docstring(path, source, expected, excess_output):
    assert_completion(path, source, expected + excess_output, expected, invoked=True)


@pytest.mark.parametrize("invoked", [False, True])
def test_lines_of_the_suffix_are_not_suggested_again(invoked):
    source = "def mean(xs):\n    total = 0\n    $0\n    for x in xs:\n        total += x\n    return total / len(xs)\n"
    assert_completion("mean.py", source, "n = len(xs)\n    for x in xs:\n        total += x", "n = len(xs)", invoked)
    assert_completion("mean.py", source, "for x in xs:\n        total += x", None, invoked)
    assert_completion("mean.py", source, "for y in xs: pass", "for y in xs: pass", invoked)


def test_block_stops_where_it_joins_the_suffix():
    assert_completion("a.py", "x = [$0\n    2,\n]\n", "\n    1,\n    2,\n]", "\n    1,", invoked=True)


@pytest.mark.parametrize("max_tokens", range(4, 16))
@pytest.mark.parametrize("invoked", [False, True])
def test_token_limit_truncates_to_whole_statements(max_tokens, invoked):
    script = "port = 80\n    return dict(host='a', port=port)"
    result = apply_scripted_completion(
        "cfg.py", "def defaults():\n    $0\n", script, invoked, max_tokens=max_tokens + 1
    )
    assert result == "def defaults():\n    port = 80\n"
    ast.parse(result)


def test_token_limit_drops_a_block_header_without_its_body():
    assert_completion(
        "a.py", "def f():\n    $0\n", "a = 1\n    if a:\n        go(1, 2, 3)", "a = 1", invoked=True, max_tokens=12
    )


@pytest.mark.parametrize("max_tokens", range(3, 14))
@pytest.mark.parametrize("invoked", [False, True])
def test_special_token_text_is_never_shown_even_partially(max_tokens, invoked):
    source = "export function boot() {\n  const$0\n}\n"
    assert_completion("boot.ts", source, " app = <|cursor|>init();", " app =", invoked, max_tokens=max_tokens)


def test_pipe_operator_is_not_treated_as_a_special_token():
    assert_completion("a.fs", "let x = $0\n", "f <| y", "f <| y")


@pytest.mark.parametrize("invoked", [False, True])
def test_word_repetition_stops_generation(invoked):
    engine = ScriptedEngine("very ", forever=True)
    result = apply_completion(
        CompletionPipeline(engine, Settings(), "notes.md"), "# Notes\n\nThe test is very very $0\n", invoked
    )
    assert result == "# Notes\n\nThe test is very very very\n"
    assert engine.sent_token_count <= 10


def test_line_repetition_stops_generation():
    engine = ScriptedEngine("step(1)\n    ", forever=True)
    result = apply_completion(CompletionPipeline(engine, Settings(), "a.py"), "def f():\n    $0\n", invoked=True)
    assert result == "def f():\n    step(1)\n"
    assert engine.sent_token_count <= 30


@pytest.mark.parametrize("script", ["0, 0, 0]", "0, 0, 0, 0, 0, 0]", "'------------']"])
def test_legitimate_repetition_is_kept(script):
    assert_completion("a.py", "origin = [$0\n", script, script)
