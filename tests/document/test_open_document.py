import pytest

from fim_lsp.document.change_recorder import ChangeRecorder
from fim_lsp.document.edit_history import LineChange
from fim_lsp.document.open_document import OpenDocument
from fim_lsp.document.positions import Position, Range
from fim_lsp.document.text_document import TextDocument
from fim_lsp.syntax.tree import SyntaxTree, get_text

URI = "untitled:a.py"
TEXT = "x = width\ny = 1\nz = 2\n"


def open_document(text=TEXT, uri=URI):
    return OpenDocument(uri, "a.py", "python", TextDocument(text, "utf-16"), max_snapshot_length=200)


def apply_edit(recorder, document, start, end, text):
    document.apply_edit(Range(Position(*start), Position(*end)), text)
    recorder.mark_edited(document, is_accept=False)


def test_snapshot_shares_the_syntax_tree_and_survives_a_parse_of_another_text():
    document = open_document()
    snapshot = document.get_snapshot()
    assert snapshot.tree is document.syntax_tree
    assert get_text(snapshot.get_ancestors(1, 0)[0]) == "y"
    document.syntax_tree.parse_text("import os\n" + TEXT)
    assert get_text(snapshot.get_ancestors(1, 0)[0]) == "y"


def test_snapshot_of_a_notebook_cell_does_not_share_the_tree_of_the_notebook():
    document = open_document(uri="vscode-notebook-cell:a.ipynb#1")
    assert document.get_snapshot().tree is not document.syntax_tree


def test_text_over_the_length_limit_has_no_snapshot():
    assert open_document("x" * 201).get_snapshot() is None


def test_keystroke_neither_parses_nor_joins_the_text(monkeypatch):
    recorder, document = ChangeRecorder(), open_document()
    monkeypatch.setattr(SyntaxTree, "parse_text", lambda *_: pytest.fail("parsed"))
    monkeypatch.setattr(TextDocument, "normalized_text", property(lambda _: pytest.fail("joined")))
    apply_edit(recorder, document, (1, 5), (1, 5), "0")
    assert not recorder.is_undo(document)
    assert document.get_exclusion_reason() is None


def test_edits_since_the_checkpoint_become_line_changes():
    recorder, document = ChangeRecorder(), open_document()
    apply_edit(recorder, document, (0, 4), (0, 9), "size")
    apply_edit(recorder, document, (2, 0), (3, 0), "")
    apply_edit(recorder, document, (0, 0), (0, 0), "import os\n")
    recorder.record_pending_edits((), is_enabled=True)
    assert recorder.history.latest_changes == [LineChange(URI, 1, "x = width", "x = size")]


def test_only_a_return_to_an_earlier_text_is_an_undo():
    recorder, document = ChangeRecorder(), open_document()
    apply_edit(recorder, document, (0, 4), (0, 9), "depth")
    assert not recorder.is_undo(document)
    recorder.record_pending_edits((), is_enabled=True)
    apply_edit(recorder, document, (0, 4), (0, 9), "width")
    assert recorder.is_undo(document)


def test_edit_that_removes_a_private_key_is_not_recorded():
    recorder, document = ChangeRecorder(), open_document('KEY = "-----BEGIN PRIVATE KEY-----\\n' + "A" * 64 + '"\n')
    apply_edit(recorder, document, (0, 6), (0, 999), "None")
    recorder.record_pending_edits((), is_enabled=True)
    assert recorder.history.latest_changes == []
    apply_edit(recorder, document, (0, 0), (0, 3), "NAME")
    recorder.record_pending_edits((), is_enabled=True)
    assert recorder.history.latest_changes == [LineChange(URI, 0, "KEY = None", "NAME = None")]
