import pytest
from hypothesis import given
from hypothesis import strategies as st

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.next_edit.edit_script import format_edit_script, parse_edit_script
from fim_lsp.next_edit.edit_suggestion import EditSuggestion


def test_edit_script_copies_replaces_and_deletes_units():
    assert parse_edit_script("[0] #1 new  args[0] text [3]", 4, is_complete=True) == {1: "new  args[0] text", 2: None}


@pytest.mark.parametrize(
    "script", ["", "text [0]", "[0] text", "[1] [0]", "[0] [0]", "[0] [3]", "[0] #1 [2]", "[0] #1", "[٠]"]
)
def test_malformed_edit_script_gives_an_empty_revision(script):
    assert parse_edit_script(script, 3, is_complete=True) == {}


def test_truncated_edit_script_gives_an_empty_revision():
    assert parse_edit_script("[0] #1 new", 3, is_complete=False) == {}


@given(st.lists(st.sampled_from(["[0]", "[1]", "[2]", "#0", "#1", "#2", "[9]", "word", "\n", "#"])).map(" ".join))
def test_parsed_revision_is_in_range_and_round_trips(script):
    revision = parse_edit_script(script, 3, is_complete=True)
    assert set(revision) <= {0, 1, 2}
    assert parse_edit_script(format_edit_script(revision, 3), 3, is_complete=True) == revision


LINES = st.text("ab (é🎉", max_size=6)


@given(st.lists(LINES, min_size=1, max_size=4), st.data())
def test_suggestion_replacements_produce_the_revised_text_and_preserve_other_lines(lines, data):
    revision = data.draw(
        st.dictionaries(st.integers(0, len(lines) - 1), st.none() | LINES | st.just("a\nb"), min_size=1)
    )
    snapshot = DocumentSnapshot.from_file("a.py", "\n".join(lines))
    edited_text = snapshot.text
    for start, end, text in reversed(EditSuggestion(snapshot, revision, 1).compute_replacements()):
        start_offset, end_offset = (sum(len(line) + 1 for line in lines[:row]) + column for row, column in (start, end))
        edited_text = edited_text[:start_offset] + text + edited_text[end_offset:]
    expected_lines = (revision.get(row, old_line) for row, old_line in enumerate(lines))
    assert edited_text == "\n".join(line for line in expected_lines if line is not None)


def test_adjacent_lines_get_one_replacement_each():
    suggestion = EditSuggestion(
        DocumentSnapshot.from_file("a.py", "check(url)\nget(url, 3)\n"), {0: "check(to)", 1: "get(to, 3)"}, 1
    )
    assert suggestion.compute_replacements() == [((0, 6), (0, 9), "to"), ((1, 4), (1, 7), "to")]
