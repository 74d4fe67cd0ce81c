import argparse
import ast
import inspect

import pytest

from fim_lsp.completion.window.selector import WindowSelector
from fim_lsp.config.settings import Settings
from fim_lsp.syntax import tree
from fim_lsp.syntax.languages import LANGUAGES, PLAIN_TEXT, detect_language
from fim_lsp.syntax.tree import SyntaxTree

PYTHON = detect_language("a.py")
C_BODY = "  /* begin\n\n  end */\n  call(N,\n    N);\n"
# For each language: the start of a file, and a definition to repeat.
# A window boundary must fall between two definitions, never between `begin` and `end`.
SAMPLES = {
    "python": ("import top\n", 'def fN():\n    """begin\n\nend"""\n    call(N,\n        N)\n'),
    "javascript": ("import top from 'top'\n", "function fN() {\n  call(`begin\n\nend`)\n}\n"),
    "typescript": ("import top from 'top'\n", "function fN(): void {\n" + C_BODY + "}\n"),
    "tsx": ("import top from 'top'\n", "const fN = () => {\n  /* begin\n\nend */\n  return <p>N</p>\n}\n"),
    "go": ('package top\nimport "top"\n', "func fN() {\n\tcall(`begin\n\nend`)\n}\n"),
    "rust": ("use top::Top;\n", "fn fN() {\n" + C_BODY + "}\n"),
    "c": ("#include <top.h>\n", "void fN() {\n" + C_BODY + "}\n"),
    "cpp": ("#include <top>\n", 'void fN() {\n  call(R"(begin\n\nend)");\n}\n'),
    "java": ("import top.Top;\n", "class AN { void f() {\n" + C_BODY + "} }\n"),
    "csharp": ("using Top;\n", "class AN { void F() {\n" + C_BODY + "} }\n"),
    "ruby": ("require 'top'\n", "def fN\n  call(<<TEXT)\nbegin\n\nend\nTEXT\nend\n"),
    "php": ("<?php\nuse Top;\n", "function fN() {\n" + C_BODY + "}\n"),
    "bash": ("source top\n", "fN() {\n  cat <<TEXT\nbegin\n\nend\nTEXT\n}\n"),
    "lua": ("local top = require('top')\n", "function fN()\n  call([[begin\n\nend]])\nend\n"),
    "kotlin": ("import top.Top\n", 'fun fN() {\n  call("""begin\n\nend""")\n}\n'),
    "swift": ("import Top\n", "func fN() {\n" + C_BODY + "}\n"),
    "html": ("", "<div>\n  <!-- begin\n\nend -->\n  <p>N</p>\n</div>\n"),
    "css": ('@import "top";\n', ".aN {\n  /* begin\n\nend */\n  top: Npx;\n}\n"),
    "sql": ("", "select N\n/* begin\n\nend */\nfrom t;\n"),
    "json": ("", '{\n"begin": N,\n"end": N\n}\n'),
    "yaml": ("", "keyN:\n  text: |\n    begin\n\n    end\n"),
    "toml": ("", '[tN]\ntext = """begin\n\nend"""\n'),
    "markdown": ("", "## Part N\n```\nbegin\n\nend\n```\n"),
}


def create_selector(language=PYTHON, prefix_tokens=200, suffix_tokens=100):
    return WindowSelector(
        language, Settings(prefix_tokens=prefix_tokens, suffix_tokens=suffix_tokens), SyntaxTree(language)
    )


def select_window(source, language=PYTHON, prefix_tokens=200, suffix_tokens=100):
    return create_selector(language, prefix_tokens, suffix_tokens).select_window(*source.split("$0"))


@pytest.mark.parametrize("language", LANGUAGES, ids=lambda language: language.name)
def test_window_boundaries_fall_between_definitions_and_the_header_has_the_imports(language):
    file_start, definition = SAMPLES[language.name]
    definitions = [definition.replace("N", str(n)) for n in range(80)]
    for token_budget in range(200, 240, 5):
        window = select_window(
            file_start + "".join(definitions[:40]) + "$0\n" + "".join(definitions[40:]),
            language,
            token_budget,
            token_budget,
        )
        assert window.prefix in [file_start + "".join(definitions[start:40]) for start in range(1, 39)]
        assert window.suffix in ["\n" + "".join(definitions[40:end]) for end in range(42, 80)]


def test_header_has_the_enclosing_signatures():
    body = "".join(f"            step({n})\n" for n in range(200))
    signatures = "class A(Base):\n    def run(\n        self,\n    ):\n        for x in xs:\n"
    window = select_window(f"import os\n\ndef other():\n    pass\n\n{signatures}{body}            $0\n")
    assert window.prefix.startswith(f"import os\n{signatures}            step(")
    assert "step(100)" not in window.prefix


def test_header_has_imports_inside_an_include_guard_and_the_namespace():
    body = "".join(f"int f{n}();\n" for n in range(200))
    window = select_window(
        f"#ifndef A\n#define A\n#include <map>\nnamespace a {{\n{body}$0\n}}\n#endif\n", detect_language("a.h")
    )
    assert window.prefix.startswith("#include <map>\nnamespace a {\nint f")


def test_header_has_the_opening_of_a_docstring_longer_than_the_window():
    window = select_window('def f():\n    """Title.\n' + "    More words here.\n" * 200 + '    $0\n    """\n')
    assert window.prefix.startswith('def f():\n    """Title.\n    More')
    assert window.enclosing_literal.syntax.opening == '"""'


def test_prefix_of_real_code_starts_at_a_statement_and_stays_near_its_budget(vocabulary):
    source = inspect.getsource(argparse)
    lines = source.splitlines(keepends=True)
    nodes = list(ast.walk(ast.parse(source)))
    statement_rows = {node.lineno - 1 for node in nodes if isinstance(node, ast.stmt | ast.ExceptHandler)}
    token_counts = []
    for end in [node.end_lineno for node in nodes if isinstance(node, ast.FunctionDef) and node.lineno > 200]:
        prefix = create_selector(PYTHON, 512, 128).select_window("".join(lines[:end]), "".join(lines[end:])).prefix
        token_counts.append(len(vocabulary.encode(prefix)))
        start = next(row for row in range(end) if lines[row].strip() and prefix.endswith("".join(lines[row:end])))
        assert start in statement_rows or lines[start].lstrip().startswith(("#", "else:"))
    assert 512 * 0.8 < sum(token_counts) / len(token_counts) < 512 * 1.1
    assert max(token_counts) < 512 * 1.5


@pytest.mark.parametrize("language", [PLAIN_TEXT, PYTHON])
def test_window_has_whole_lines_without_a_syntax_tree(language, monkeypatch):
    monkeypatch.setattr(tree, "PARSE_TIMEOUT_SECONDS", -1)
    lines = [f"this is line {n}\n" for n in range(4000)]
    window = select_window("".join(lines[:2000]) + "$0\n" + "".join(lines[2000:]), language)
    assert set((window.prefix + window.suffix[1:]).splitlines(keepends=True)) <= set(lines[1950:2030])
    assert window.prefix.count("\n") > 20


@pytest.mark.parametrize("padding", ["var z=0;", "var z=0;\n"])
def test_window_of_a_huge_or_minified_file_stays_within_the_budget(vocabulary, padding):
    window = select_window(
        f"{padding * 200_000}var a=1;var b=$0;var c=2;{padding * 200_000}", detect_language("a.js"), 512, 128
    )
    assert window.prefix.endswith("var b=")
    assert window.suffix.startswith(";var c=2;")
    assert len(vocabulary.encode(window.prefix + window.suffix)) <= 512 + 128


def test_window_boundaries_stay_fixed_while_the_user_types():
    above = "".join(f"a{n} = {n}\n" for n in range(300))
    below = "".join(f"\nb{n} = {n}" for n in range(300))
    selector = create_selector(PYTHON, 200, 100)
    first_window = selector.select_window(above, below)
    edit_states = ["x$0", "x = f($0)", "x = f('$0')", "x = f('a'$0)", "x = $0", "x = {\n    $0\n}", "x = 1\n\ny$0"]
    for state in edit_states:
        typed_text, auto_closed_characters = state.split("$0")
        window = selector.select_window(above + typed_text, auto_closed_characters + below)
        assert (window.prefix, window.suffix, window.anchor) == (
            first_window.prefix + typed_text,
            first_window.suffix,
            first_window.anchor,
        )


def test_growing_prefix_is_selected_again_rarely_and_in_large_steps():
    selector = create_selector(PYTHON, 200, 100)
    before = ""
    first_lines = set()
    for n in range(300):
        before += f"a{n} = {n}\n"
        prefix = selector.select_window(before, "\n").prefix
        first_lines.add(prefix.partition("\n")[0])
        assert prefix.count("\n") < 120
    assert 2 < len(first_lines) < 10


@pytest.mark.parametrize(("line_suffix", "expected_omitted"), [(")", ")"), ("]);", "]);"), (") + 1", ""), ('"")', "")])
def test_line_suffix_is_omitted_only_if_it_has_only_closing_characters(line_suffix, expected_omitted):
    window = select_window(f"f($0{line_suffix}\nnext\n")
    assert (window.auto_closed_characters, window.auto_closed_characters + window.suffix) == (
        expected_omitted,
        f"{line_suffix}\nnext\n",
    )
