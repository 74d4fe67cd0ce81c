import pytest

from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion, apply_scripted_completion

FUNCTION_SOURCE = "def f(xs):\n    $0\n    return total\n"
LOOP_INFILL = "total = 0\n    for x in xs:\n        total += x"


@pytest.mark.parametrize(
    ("path", "source", "expected", "excess_output"),
    [
        ("a.py", FUNCTION_SOURCE, LOOP_INFILL, "\n    return total\n\nf()"),
        ("a.py", FUNCTION_SOURCE, LOOP_INFILL, ""),
        ("a.py", "def f(x):\n    if x:\n        $0\n", "return 1\n    return 2", "\n\nf(1)"),
        ("a.py", "class A:\n    def f(x):\n        $0\n    def h(): ...\n", "a()\n        b()", "\n\n    def g():"),
        ("a.py", "def f():\n    x = $0\n        g(x)\n", "1\n    if x:", "\n        g(x)\n"),
        ("a.go", "package p\nfunc f() {\n\t$0\n\tc()\n}\n", "a()\n\tb()", "\n\tc()\n}"),
        ("a.py", "$0\n\nx = 1\n", "import os\nimport re", "\n\ny = 2"),
        ("a.md", "# Title\n\n$0\n", "One line\nand another.", "\n\nMore."),
        # With a line suffix
        ("a.py", "def f():\n    a = $0turn a\n", "1\n    re", "turn a\n\nf()"),
        ("a.py", "def f():\n    a = $0lse\n", "True\n    return Fa", ""),
        ("a.py", "def f():\n    $0return a\n", "b = 1\n    a = b\n    ", "return a\n"),
    ],
)
def test_invoked_request_fills_in_all_lines_up_to_the_suffix(path, source, expected, excess_output):
    assert apply_scripted_completion(path, source, expected + excess_output, invoked=True) == source.replace(
        "$0", expected
    )


def test_output_that_runs_past_the_suffix_is_truncated_to_one_statement():
    script = "total = 0\n    return sum(xs)\n\nprint(f([]))"
    assert apply_scripted_completion("a.py", FUNCTION_SOURCE, script, invoked=True) == FUNCTION_SOURCE.replace(
        "$0", "total = 0"
    )


def test_output_that_never_joins_the_suffix_is_aborted():
    engine = ScriptedEngine("".join(f"v{n} = {n}\n    " for n in range(200)))
    result = apply_completion(CompletionPipeline(engine, Settings(), "a.py"), FUNCTION_SOURCE, invoked=True)
    assert result == FUNCTION_SOURCE.replace("$0", "v0 = 0")
    assert engine.sent_token_count < 130


def test_partly_typed_statement_is_completed_without_further_statements():
    source = FUNCTION_SOURCE.replace("$0", "tot$0")
    assert apply_scripted_completion("a.py", source, LOOP_INFILL[3:], invoked=True) == FUNCTION_SOURCE.replace(
        "$0", "total = 0"
    )


@pytest.mark.parametrize(
    ("path", "source", "script", "expected"),
    [
        ("a.py", FUNCTION_SOURCE, "total = 0\n    for x in xs:", "total = 0"),
        ("a.py", FUNCTION_SOURCE, "total = 0\n      total += 1", "total = 0"),
        ("a.ts", "function f() {\n  $0\n}\n", "a()\n  b()\n  let = = 1\n}", "a()\n  b()"),
        ("a.ts", "function f() {\n  $0\n}\n", "if (a) {\n    b(= =)\n  }\n}", "if (a) {"),
    ],
)
def test_block_with_a_syntax_error_is_truncated(path, source, script, expected):
    assert apply_scripted_completion(path, source, script, invoked=True) == source.replace("$0", expected)


@pytest.mark.parametrize("source_template", ["x = = 1\n\n\n{}", "{}\n\nx = = 1\n"])
def test_unrelated_syntax_error_does_not_truncate_the_block(source_template):
    source = source_template.format(FUNCTION_SOURCE)
    assert apply_scripted_completion("a.py", source, LOOP_INFILL, invoked=True) == source.replace("$0", LOOP_INFILL)


def test_empty_method_below_does_not_truncate_the_block():
    source = "class A:\n    def f(self):\n        $0\n\n    def g(self):\n"
    body = "a = 1\n        return a"
    assert apply_scripted_completion("a.py", source, body, invoked=True) == source.replace("$0", body)


def test_typing_through_a_multiline_completion_duplicates_no_closing_bracket():
    pipeline = CompletionPipeline(ScriptedEngine("foo(a,\n    b) + 1\n"), Settings(), "a.py")
    assert apply_completion(pipeline, "x = $0 + 1\n", invoked=True) == "x = foo(a,\n    b) + 1\n"
    assert "))" not in (apply_completion(pipeline, "x = foo($0) + 1\n") or "")
