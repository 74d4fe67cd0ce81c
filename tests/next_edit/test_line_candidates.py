import pytest

from fim_lsp.next_edit.proposers.line_candidates import find_rule_candidates
from fim_lsp.next_edit.proposers.rename_chain import build_rename_chain
from fim_lsp.next_edit.trigger_edit import TriggerEdit
from tests.fakes.rewriting_engine import apply_suggestions, build_history


def propose_new_lines(old_line, new_line, following_text, path="a.py"):
    history, snapshot = build_history(f"{old_line}\n\n{following_text}", f"{new_line}\n\n{following_text}", path)
    (trigger,) = TriggerEdit.from_history(history, [snapshot])
    renamed_lines = ["\n".join(suggestion.new_lines) for suggestion in build_rename_chain(history, [snapshot])]
    return renamed_lines + ["\n".join(candidate.new_lines) for candidate in find_rule_candidates(trigger, snapshot)]


@pytest.mark.parametrize(
    ("old_line", "new_line", "line", "expected"),
    [
        ("def f(width):", "def f(size):", "\treturn width * width  # é", "\treturn size * size  # é"),
        ("def f(größe):", "def f(宽):", "    print(größe)", "    print(宽)"),
        (
            "def f(timeout=30):",
            "def f(timeout=60):",
            '    """By default 30, not 300."""',
            '    """By default 60, not 300."""',
        ),
        ("a.max_size()", "a.max_bytes()", "getMaxSize(MAX_SIZE)", "getMaxBytes(MAX_BYTES)"),
        ("load(path)", "load(path, strict)", "x = load(path)", "x = load(path, strict)"),
        ("load(path, strict)", "load(path)", "x = load(path, strict)", "x = load(path)"),
        ("f(name=name)", "f(title=name)", "g(name=name)", "g(title=name)"),
        ("x = data[2] << 16", "x = int(data[2]) << 16", "x = data[1] << 8", "x = int(data[1]) << 8"),
        ("Type uint32      `json`", "Type int         `json`", "func ByType(t uint32)", "func ByType(t int)"),
    ],
)
def test_edit_propagates_to_matching_line(old_line, new_line, line, expected):
    assert propose_new_lines(old_line, new_line, line) == [expected]


@pytest.mark.parametrize(
    ("old_line", "new_line", "line"),
    [
        ("def f(width):", "def f(size):", "bandwidth = widths"),
        ("load(path)", "load(path, strict)", "load(path, strict)"),
        ("load(path)", "load(path, strict)", "print(1)"),
        ('if name == "":', "if len(name) == 0:", "# if the name is empty"),
        ("a.token = 1", "a.secret = 1", f"a.token = 'ghp_{'a1B2' * 9}'"),
        ("def f(width):", "def f(size):", "width + " * 100),
    ],
)
def test_edit_does_not_propagate_to_unrelated_secret_or_long_line(old_line, new_line, line):
    assert propose_new_lines(old_line, new_line, line) == []


def test_adjacent_lines_are_grouped_into_one_candidate():
    assert propose_new_lines("a = 1", "b = 1", "f(a)\ng(a)\n\nh(a)") == ["f(b)\ng(b)", "h(b)"]


def test_parameter_rename_covers_function_body_comment_and_keyword_arguments():
    text = "def g(n):\n    return n\n\nclass A:\n    # Takes `n`.\n"
    text += "    def __init__(self, %s):\n        x = 1\n        self.y = 2 * n\n\n"
    text += "g(n=1)\n" + "\n" * 8 + "A(\n    n=2,\n)"
    history, snapshot = build_history(text % "n", text % "count")
    assert [suggestion.rows.start for suggestion in build_rename_chain(history, [snapshot])] == [7, 19, 4]


def test_parameter_rename_changes_only_keyword_arguments_outside_its_function():
    following_text = "    pass\n\ndef other(url):\n    return fetch(url=url) if url==1 else None\n"
    assert propose_new_lines("def fetch(url):", "def fetch(address):", following_text) == [
        "    return fetch(address=url) if url==1 else None"
    ]


def test_parameter_rename_ignores_names_that_are_not_keywords_of_its_function():
    following_text = "    pass\n\ndef show(url):\n    print(fetch(1))\n    if url:\n        fetch(other(url=1))\n"
    assert propose_new_lines("def fetch(url):", "def fetch(address):", following_text) == []


@pytest.mark.parametrize(
    ("path", "template", "line"),
    [
        ("a.py", "def f($0):\n    pass\n    %s", "os.path.exists($0, path=$0, get_path=get_path($0.path))"),
        ("a.py", "def f($0):\n    pass\n    %s", "self.path = {$0: a['path'], 'b': f'{$0} is no path'}"),
        ("a.py", "def f($0):\n    pass\n    %s", "f($0=other.f(path=$0), b=f($0=1))"),
        ("a.py", "def f():\n    $0 = 1\n\n    %s", "os.path.exists($0)"),
        ("a.js", "function f($0) {\n\n%s\n}", "g(a?.path, $0.path, {path: $0}, [...$0], {$1})"),
        ("a.go", "package a\nfunc f($0 int) {\n\n%s\n}", "g(&U{path: $0}, a.path)"),
        ("a.go", "package a\nfunc f() {\n$0, b := 1, 2\n\n%s\n}", "g(a.path, $0)"),
        ("a.rs", "fn f($0: i32) {\n\n%s\n}", "g(U{path: $0}, U{$1}, a::path(), a.path);"),
        ("a.cpp", "void f(int $0) {\n\n%s\n}", "a->path = b ? $0 : a::path;"),
        ("a.java", "class A { void f(int $0) {\n\n%s\n} }", "this.path = path($0.path());"),
        ("a.cs", "class A { void f(int $0) {\n\n%s\n} }", "a?.path(path: $0);"),
        ("a.rb", "def f($0)\n\n%s\nend", "@path = a.path(path: $0, :path => 1)"),
        ("a.lua", "function f($0)\n\n%s\nend", "a:path({path = $0.path})"),
    ],
)
def test_variable_rename_preserves_members_keys_and_keyword_arguments(path, template, line):
    text = template % line.replace("$0", "path").replace("$1", "path")
    history, snapshot = build_history(text.replace("$0", "path"), text.replace("$0", "name"), path)
    (trigger,) = TriggerEdit.from_history(history, [snapshot])
    suggestions = build_rename_chain(history, [snapshot])
    result = (
        apply_suggestions(snapshot.text, suggestions)
        if suggestions
        else find_rule_candidates(trigger, snapshot)[0].new_lines[0]
    )
    assert line.replace("$0", "name").replace("$1", "path: name") in result
