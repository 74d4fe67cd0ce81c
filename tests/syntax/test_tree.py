import time

from hypothesis import given
from hypothesis import strategies as st

from fim_lsp.syntax import tree
from fim_lsp.syntax.languages import PLAIN_TEXT, detect_language
from fim_lsp.syntax.tree import MAX_DEPTH, SyntaxTree, find_enclosing_nodes, get_text

PYTHON = detect_language("a.py")
STATEMENTS = st.sampled_from(["x = 1\n", "def f():\n    return 'é'\n", "# 你好\n", "if a:\n    b(\n  1)\n", "\n"])


def serialize_node(node):
    return node.type, node.start_point, node.end_byte, [serialize_node(child) for child in node.children]


@given(st.lists(st.lists(STATEMENTS).map("".join), min_size=2, max_size=4))
def test_incremental_parse_equals_full_parse(versions):
    syntax_tree = SyntaxTree(PYTHON)
    for text in versions:
        assert serialize_node(syntax_tree.parse_text(text)) == serialize_node(SyntaxTree(PYTHON).parse_text(text))


def test_earlier_root_stays_valid_after_a_reparse():
    syntax_tree = SyntaxTree(PYTHON)
    root = syntax_tree.parse_text("x = 1\ny = 2\n")
    expected = serialize_node(SyntaxTree(PYTHON).parse_text("x = 1\ny = 2\n"))
    syntax_tree.parse_text("x = f(\n  100)\ny = 2\n")
    assert serialize_node(root) == expected
    assert get_text(root.children[1]) == "y = 2"


def test_reparse_reuses_unchanged_nodes():
    text = "".join(f"def f{n}():\n    return {n}\n" for n in range(50))
    syntax_tree = SyntaxTree(PYTHON)
    old_root = syntax_tree.parse_text(text)
    statement = old_root.children[3].children[-1].children[0]
    new_root = syntax_tree.parse_text(text + "x = 1\n")
    assert new_root.children[3].children[-1].children[0].children[0].id == statement.children[0].id


@given(st.lists(STATEMENTS).map("".join))
def test_enclosing_nodes_match_tree_sitter_search(text):
    root = SyntaxTree(PYTHON).parse_text(text)
    for row, line in enumerate(text.encode().split(b"\n")):
        for span in (((row, column), (row, column + 1)) for column in range(len(line))):
            path = find_enclosing_nodes(root, *span)
            assert path[-1] == root.descendant_for_point_range(*span)
            assert [node.parent for node in path[1:]] == path[:-1]


def test_enclosing_node_search_stops_at_max_depth():
    root = SyntaxTree(PYTHON).parse_text("[\n" * 1000 + "]\n" * 1000)
    assert len(find_enclosing_nodes(root, (1000, 0), (1000, 1))) == MAX_DEPTH


def test_timed_out_parse_is_retried_after_the_retry_delay(monkeypatch):
    syntax_tree = SyntaxTree(PYTHON)
    text = "x = 1\n" * 1000
    with monkeypatch.context() as patch:
        patch.setattr(tree, "PARSE_TIMEOUT_SECONDS", -1)
        assert syntax_tree.parse_text(text) is None
    assert syntax_tree.parse_text(text) is None
    retry_time = time.monotonic() + tree.PARSE_RETRY_SECONDS
    monkeypatch.setattr(tree.time, "monotonic", lambda: retry_time)
    assert syntax_tree.parse_text(text).child_count == 1000


def test_language_is_detected_by_language_id_before_file_name():
    assert detect_language("Untitled-1", "typescriptreact").name == "tsx"
    assert detect_language("a.h", "c").name == "c"
    assert detect_language("src/A.PY").name == "python"
    assert detect_language("notes.org", "org") is PLAIN_TEXT
