"""Checks the text after every suggestion is applied. The fake model confirms each replacement that a test gives it."""

import asyncio
import re
import time

import pytest

from fim_lsp.document import edit_history
from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.syntax import tree
from tests.fakes.rewriting_engine import MIN_PROBABILITY, RewritingEngine, apply_suggestions, get_edit_suggestions

# `$0` is the declaration that the user renames, `$1` a reference, and `$2` a shorthand property.
RENAMES = [
    ("a.py", "s", 'def f($0):\n    return re.split(r"\\s+", $1)'),
    ("a.py", "id", 'def f($0):\n    run("SELECT 1 WHERE id = ?", ($1,))'),
    ("a.py", "data", 'def f($0):\n    open("data.json", "w").write($1)\n    a.data = g(data=$1)'),
    ("a.py", "d", 'def f($0):\n    return f"d {$1:d} {1:{$1}} {{d}}", "%d" % $1'),
    ("a.py", "message", 'def f($0):\n    """A message, or \'message\'. See `$1`.\n\n    :param $1: A message."""'),
    ("a.py", "x", "def f($0):\n    a = [x for x in $1]\n    b = lambda x=$1: x\n    def g():\n        x = 1\nx = 2"),
    ("a.py", "x", "def f($0):\n    def g():\n        nonlocal $1\n        $1 = 1\n    def h():\n        global x"),
    ("a.py", "x", "def f($0):\n    class A:\n        x = 1\n        def g(self):\n            return $1\n\nf($1=x)"),
    ("a.py", "नाम", "def f($0):\n\treturn 'नाम' + $1"),
    ("a.js", "name", "function f($0) {\n  return `/u?name=${$1}` + /name/.test($1.name)\n}"),
    ("a.js", "a", "function f($0) {\n  { let a = 1; g(a) }\n  return { $2, b: { a: $1 }, c: (a) => a }\n}"),
    ("a.js", "x", "items.map(($0) => $1 + 1)\nx"),
    ("a.tsx", "a", "function f($0: T, g: (a: T) => void) {\n  return <a a={$1}>a</a>\n}"),
    ("a.go", "v", 'package a\nfunc f($0 int) {\n\tfmt.Printf("%v\\n", $1)\n\tif v := $1; v > 0 {\n\t\tg(v)\n\t}\n}'),
    ("a.go", "v", "package a\nfunc f($0 int) {\n\tg(T{v: $1}, map[int]int{$1: 1}, `v`)\n}"),
    ("a.rs", "n", 'fn f($0: u8) {\n    println!("n {$1} {{n}} {:$1$}", a.n);\n    let n = S { $2 };\n    g(n);\n}'),
    ("a.rs", "n", 'fn f($0: u8) {\n    if let Some(n) = $1 { n } else { $1 };\n    vec![S { $2 }, "{n}"];\n}'),
    ("A.java", "n", 'class A { int n;\n  A(int $0) {\n    this.n = n($1, "\\n");\n  }\n  int g() { return n; } }'),
    ("a.cpp", "n", 'void f(int *$0) {\n  T t($1);\n  for (int n : $1) g(n);\n  printf("%n\\n", a->n, $1);\n}'),
    ("a.rb", "s", 'def f($0)\n  g("s #{$1}", /\\s/, $1)\nend'),
    ("a.rb", "n", "def f($0)\n  g($1)\n\n  list.each { |n| g(n) }\nend"),
    ("a.swift", "n", "func f($0: Int) {\n  a.n = g(n: $1)\n\n  list.map { n in n }\n}"),
    ("a.sh", "file", '$0=a\n\necho "$$1"\n\nfile --file /tmp/file.bak\n\nread -r $1'),
    ("a.go", "k", "package a\ntype M map[int]int\ntype T struct{}\nfunc f($0 int) {\n\tg(M{$1: 1}, T{k: 1})\n}"),
    ("a.go", "k", "package a\nfunc f($0 int) {\n\tg([]map[int]T{{$1: {k: 1}}}, []T{{k: $1}})\n}"),
    ("a.php", "n", "<?php\nfunction f($$0) {\n  $this->n = n(\"n a$$1\", '$n');\n}\nfunction g($n) {\n  h($n);\n}"),
    ("a.php", "n", "<?php\nfunction f($$0) {\n  g(function () use (&$$1) { $$1 = A::$n; }, fn($n) => $n);\n}"),
    ("a.php", "n", "<?php\n/** @param int $$1 */\nfunction f($$0) {\n  g(fn() => $$1);\n}"),
    ("a.lua", "n", "function f($0)\n  t.n = { n = $1, [$1] = t:n() }\n  for _, n in p($1) do g(n) end\nend"),
    ("a.lua", "n", "function f($0)\n  $1 = 1\n  local n = $1\n  return n\nend"),
    ("a.kt", "n", 'fun f($0: Int) {\n  a.n = g(n = "n $$1 \\$n ${$1.n}")\n  list.map { n -> n }\n}'),
    ("a.kt", "n", 'fun f($0: Int) {\n  for (n in $1) g(n)\n  g("""n $$1""")\n  val n = $1\n  g(n)\n}'),
    ("a.cs", "n", "class A { void F(int $0) {\n  G(new P { n = $1 }, n: $1?.n, f: n => n);\n} int G() => n; }"),
    ("a.py", "n", 'def f($0):\n    x = g($1,\n    y = "n\n\ndef h(n):\n    return n'),
    ("a.kt", "n", "fun f($0: Int) {\n  when (a) { 1 -> $1 }\n  list.map { x -> $1 }\n  b.apply { n($1) }\n}"),
    ("a.lua", "n", "function f($0)\n  repeat local n = $1 until n\nend"),
    ("a.rb", "n", "def f\n  $0 = 0\n\n  g($1)\nend\n\ndef h\n  n = 2\nend"),
    ("a.swift", "n", "func f() {\n  let $0 = 0\n\n  g($1)\n}\n\nfunc h() {\n  let n = 2\n}"),
    ("a.php", "n", "<?php\nclass A {\n  private $$0;\n\n  function f($n) {\n\n    $this->$1 = n($n);\n  }\n}"),
    ("a.php", "n", "<?php\nfunction $0() {}\n\n$n = $o->n($1());"),
    ("a.cs", "s", 'class A { void F(int $0) {\n  G($"s {$1}", "\\s");\n} }'),
]


def fill_template(template, declaration, reference, shorthand):
    return template.replace("$0", declaration).replace("$1", reference).replace("$2", shorthand) + "\n"


def apply_all_suggestions(old, new, path, replacements):
    return apply_suggestions(new, get_edit_suggestions(old, new, RewritingEngine(replacements), path))


@pytest.mark.parametrize(("path", "name", "template"), RENAMES)
def test_rename_changes_references_and_nothing_else(path, name, template):
    old = fill_template(template, name, name, name)
    new = fill_template(template, "renamed", name, name)
    expected = fill_template(template, "renamed", "renamed", f"{name}: renamed")
    replacements = {
        re.escape(line): expected_line.replace("\\", "\\\\")
        for line, expected_line in zip(new.split("\n"), expected.split("\n"), strict=True)
        if line != expected_line
    }
    assert apply_all_suggestions(old, new, path, replacements) == expected
    result_with_global_replacement = apply_all_suggestions(old, new, path, {rf"\b{name}\b": "renamed"})
    assert result_with_global_replacement in (expected, new)


def test_long_rename_chain_is_complete_ordered_and_needs_no_engine():
    text = "# Takes `width`.\ndef f(%s):\n" + "    g(width)\n\n" * 50
    suggestions = get_edit_suggestions(text % "width", text % "size", engine=None)
    assert [suggestion.rows.start for suggestion in suggestions] == [*range(2, 102, 2), 0]


@pytest.mark.parametrize("body", ["size = 1\n    return width", "return size(width)", "return [width for size in a]"])
def test_rename_that_captures_a_binding_is_not_propagated(body):
    text = f"def f(%s):\n    {body}\n"
    assert get_edit_suggestions(text % "width", text % "size", RewritingEngine({"width": "size"})) == []


@pytest.mark.parametrize(
    ("path", "text", "old", "new"),
    [
        ("a.py", "TIMEOUT = %s\n\nCACHE_DAYS = 30\n", "30", "60"),
        ("a.py", "HOST = '%s'\n\nBACKUP = 'local'\n", "local", "db"),
        ("a.py", "LEVEL = %s\n\nOTHER = DEBUG\n", "DEBUG", "INFO"),
        ("a.yaml", "dev:\n  debug: %s\nprod:\n  debug: false\n", "false", "true"),
        ("a.js", "%s load(a) {}\n\nfunction add(a, b) {}\n", "function", "async function"),
        ("a.go", "package a\nfunc Find() %s {\n}\n\nfunc Newest() *User {\n}\n", "*User", "(*User, error)"),
        ("a.py", "%s(1)\n\nopen('data.json')\n", "data", "rows"),
        ("a.sql", "select %s from t;\n\nselect 'data' from t;\n", "data", "rows"),
        ("a.c", 'void f() { a.%s = 1; }\n\n#define M "data"\n', "data", "rows"),
        ("a.html", '<p %s="1">\n\n<a title="data">data</a>\n', "data", "rows"),
        ("a.yaml", "%s: 1\n\nrun: cat data\n", "data", "rows"),
        ("a.py", "def f(%s):\n    return a - b\n", "a, b", "b, a"),
        ("A.java", "class A {\n  private %s count;\n\n  private int other;\n}\n", "int", "long"),
        ("a.c", "void f(%s a) {}\n\nvoid g(int b) {}\n", "int", "long"),
        ("a.py", "a = box.%s\n\nb = box.width\n", "width", "height"),
        ("a.py", "a = box.%s\n\nb = box.min_size\nc = box.max_size\n", "min_size", "max_size"),
        ("a.yaml", "- uses: a/checkout@%s\n\n- uses: a/cache@v3\n", "v3", "v4"),
        ("a.dart", "f(%s) {\n\n  g('data.json');\n}\n", "data", "rows"),
    ],
)
def test_change_does_not_propagate_to_independent_code_or_literal_text(path, text, old, new):
    assert get_edit_suggestions(text % old, text % new, RewritingEngine({re.escape(old): new}), path) == []


@pytest.mark.parametrize(
    ("path", "text", "old", "new"),
    [
        ("a.py", "a = self.%s\n\nb = self.%s\n", "old_name", "new_name"),
        ("a.py", "a = f(dtype=np.%s)\n\nb = g(dtype=np.%s)\n", "float", "float64"),
        ("a.py", "def f(a: %s): ...\n\ndef g(b: %s): ...\n", "Optional[int]", "int | None"),
        ("a.go", "package a\nfunc A(x %s) {}\n\nfunc B(y %s) {}\n", "interface{}", "any"),
        ("a.cpp", "void f() {\n  a = %s;\n\n  b = %s;\n}\n", "NULL", "nullptr"),
        ("a.yaml", "- uses: a/checkout@%s\n\n- uses: a/checkout@%s\n", "v3", "v4"),
    ],
)
def test_migration_propagates_through_the_file(path: str, text: str, old: str, new: str) -> None:
    assert apply_all_suggestions(text % (old, old), text % (new, old), path, {re.escape(old): new}) == text % (new, new)


def test_local_rename_does_not_resolve_the_rest_of_a_large_file() -> None:
    text = "def area(%s):\n    return width\n" + "def f(width):\n    return g(width, width, width)\n" * 5000
    snapshot = DocumentSnapshot.from_file("a.py", text % "size")
    history = EditHistory()
    history.record_edit("a.py", (text % "width").split("\n"), snapshot.lines)
    assert snapshot.get_ancestors(0, 0)
    assert snapshot.get_text_kind(0, 0) == "code"
    start_time = time.thread_time()
    suggestions = asyncio.run(NextEditEngine(RewritingEngine({}), MIN_PROBABILITY).suggest_edits(history, [snapshot]))
    assert time.thread_time() - start_time < 1
    assert [suggestion.new_lines for suggestion in suggestions] == [["    return size"]]


def test_rename_is_not_propagated_after_a_parse_timeout(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(tree, "PARSE_TIMEOUT_SECONDS", -1)
    text = "%s = 1\n" + "def f(x):\n    return x\n" * 200
    assert get_edit_suggestions(text % "x", text % "y", RewritingEngine({r"\bx\b": "y"})) == []


def test_csharp_anonymous_object_keeps_its_member_name() -> None:
    text = "class A { object F(int %s) {\n  return new { %s };\n} }\n"
    assert apply_all_suggestions(text % ("n", "n"), text % ("size", "n"), "a.cs", {}) == text % ("size", "n = size")


@pytest.mark.parametrize("other_use", ["self.cache.get(1)", "'a'.get(1)", "os.environ.get(1)"])
def test_renamed_method_preserves_members_of_other_types(other_use: str) -> None:
    text = f"import os\nclass A:\n    def %s(self):\n        {other_use}\n\n    def f(self):\n        self.%s()\n"
    result = apply_all_suggestions(text % ("get", "get"), text % ("fetch", "get"), "a.py", {r"\bget\b": "fetch"})
    assert result == text % ("fetch", "fetch")


def test_changed_value_propagates_to_code_and_comments_that_depend_on_it():
    text = "# Waits for %s seconds.\nTIMEOUT = %s\n\nassert TIMEOUT == %s\n"
    assert apply_all_suggestions(text % (30, 30, 30), text % (30, 60, 30), "a.py", {"30": "60"}) == text % (60, 60, 60)


class FakeEditor:
    """Records each edit in an `EditHistory`, as the server does at a typing pause."""

    def __init__(self, **texts):
        self.texts = texts
        self.history = EditHistory()

    def set_text(self, name, text, suggested_pairs=()):
        self.history.record_edit(f"{name}.py", self.texts[name].split("\n"), text.split("\n"), suggested_pairs)
        self.texts[name] = text

    def get_suggestions(self, replacements=None):
        snapshots = [DocumentSnapshot.from_file(f"{name}.py", text) for name, text in self.texts.items()]
        return asyncio.run(
            NextEditEngine(RewritingEngine(replacements or {}), MIN_PROBABILITY).suggest_edits(self.history, snapshots)
        )

    def accept_first_suggestion(self, name):
        suggestion = self.get_suggestions()[0]
        self.set_text(name, suggestion.edited_text, suggestion.line_pairs)


@pytest.mark.parametrize("typed_below", ["", "\n    return 2"])
def test_undo_in_an_inserted_line_triggers_no_suggestion(typed_below):
    text = "def circle_area(radius):\n    return 1\n\n"
    editor = FakeEditor(a=text)
    for suffix in ("(radius):", "(radius):" + typed_below, "(radius):", ""):
        editor.set_text("a", f"{text}def circle_length{suffix}")
    assert editor.history.latest_changes == []
    assert editor.get_suggestions({r"\(radius\):": ""}) == []


FUNCTION = "def f(%s, %s):\n    g(%s)\n\n    return %s\n"
ORIGINAL = FUNCTION % tuple("abab")
RENAMED = FUNCTION % tuple("xbab")


@pytest.mark.parametrize("undo_steps", [[ORIGINAL], [RENAMED, ORIGINAL]])
def test_rename_is_suggested_again_after_everything_is_undone(undo_steps):
    editor = FakeEditor(a=ORIGINAL)
    editor.set_text("a", RENAMED)
    editor.accept_first_suggestion("a")
    for text in [*undo_steps, RENAMED]:
        editor.set_text("a", text)
    assert [suggestion.new_lines for suggestion in editor.get_suggestions()] == [["    g(x)"]]


def test_rejection_applies_to_one_file_and_expires(monkeypatch):
    editor = FakeEditor(a=ORIGINAL, b=ORIGINAL)
    editor.set_text("a", RENAMED)
    editor.history.record_rejection("a.py", "    g(a)", "    g(x)")
    editor.set_text("b", RENAMED)
    assert [suggestion.snapshot.document_id for suggestion in editor.get_suggestions()] == ["b.py"]
    monkeypatch.setattr(edit_history, "REJECTION_TIMEOUT_SECONDS", 0)
    editor.history.record_rejection("a.py", "    g(a)", "    g(x)")
    assert [suggestion.snapshot.document_id for suggestion in editor.get_suggestions()] == ["b.py", "a.py"]


@pytest.mark.parametrize("accepts_between", [False, True])
def test_two_parameters_renamed_in_one_signature_have_all_references_renamed(accepts_between):
    editor = FakeEditor(a=ORIGINAL + "\n    h(a, b)\n")
    editor.set_text("a", editor.texts["a"].replace("f(a,", "f(x,"))
    if accepts_between:
        editor.accept_first_suggestion("a")
    editor.set_text("a", editor.texts["a"].replace("f(x, b", "f(x, y"))
    assert (
        apply_suggestions(editor.texts["a"], editor.get_suggestions()) == FUNCTION % tuple("xyxy") + "\n    h(x, y)\n"
    )


def test_secret_reaches_no_prompt_or_suggestion_for_another_file():
    text = 'def connect(%s):\n    login(password="letmein")\n'
    editor = FakeEditor(a=text % "host", b="connect(host=1)\n")
    engine = RewritingEngine({"host=": "server="})
    editor.set_text("a", text % "server")
    snapshots = [DocumentSnapshot.from_file(f"{name}.py", text) for name, text in editor.texts.items()]
    (suggestion,) = asyncio.run(NextEditEngine(engine, MIN_PROBABILITY).suggest_edits(editor.history, snapshots))
    assert suggestion.new_lines == ["connect(server=1)"]
    assert "letmein" not in str(engine.prompts)


def test_rewrite_with_the_redaction_placeholder_is_not_suggested():
    text = "def load(path%s):\n    pass\n\nload(file)\n"
    assert get_edit_suggestions(text % "", text % ", key", RewritingEngine({"file": "file, '***'"})) == []
