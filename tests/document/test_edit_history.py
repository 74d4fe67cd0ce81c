from fim_lsp.document.edit_history import EditHistory


def record_versions(*texts, suggested_pairs=()):
    """Return the history of a document that had each of `texts` at a typing pause."""
    history = EditHistory()
    for old_text, new_text in zip(texts, texts[1:], strict=False):
        history.record_edit("a", old_text.split("\n"), new_text.split("\n"), suggested_pairs)
    return history


def get_line_pairs(*texts, **options):
    return [(change.old_line, change.new_line) for change in record_versions(*texts, **options).latest_changes]


def test_keystrokes_on_one_line_are_coalesced():
    assert get_line_pairs("f(width)\nx", "f()\nx", "f(si)\nx", "f(size)\nx") == [("f(width)", "f(size)")]


def test_later_edit_of_the_same_line_is_a_separate_change():
    assert get_line_pairs("f(a)\nx", "f(b)\nx", "f(b)\ny", "f(c)\ny")[0] == ("f(b)", "f(c)")


def test_inserted_lines_and_whitespace_changes_are_ignored():
    assert get_line_pairs("x", "x\n", "x\ntot", "x\ntotal = 1", "  x\ntotal = 1") == []


def test_change_adjacent_to_an_inserted_line_is_recorded():
    assert get_line_pairs("def f(width):\n  pass", "# Hello\ndef f(size):\n  pass") == [
        ("def f(width):", "def f(size):")
    ]


def test_undo_removes_the_change_after_later_edits_and_in_several_steps():
    versions = ["f(width)\nx = 1", "f()\nx = 1", "f(size)\nx = 1", "f(size)\nx = 2"]
    assert get_line_pairs(*versions, *versions[-2::-1]) == []
    assert get_line_pairs(*versions, "f(width)\nx = 2") == [("x = 1", "x = 2")]


def test_redo_restores_the_change():
    assert get_line_pairs("f(a)", "f(b)", "f(a)", "f(b)") == [("f(a)", "f(b)")]


def test_accepted_suggestion_is_not_recorded_and_its_undo_is_a_rejection():
    versions = ["f(a)\ng(a)", "f(b)\ng(a)", "f(b)\ng(b)"]
    suggested_pairs = {("g(a)", "g(b)")}
    assert get_line_pairs(*versions, suggested_pairs=suggested_pairs) == [("f(a)", "f(b)")]
    assert not record_versions(*versions[:2]).is_suppressed("a", "g(a)", "g(b)")
    assert record_versions(*versions, versions[1], suggested_pairs=suggested_pairs).is_suppressed("a", "g(a)", "g(b)")


def test_latest_changes_are_limited_and_cleared_by_a_bulk_edit():
    texts = [
        "\n".join(f"x{row} = {int(row < changed_count)}" for row in range(100)) for changed_count in (*range(6), 100)
    ]
    assert [old_line for old_line, _ in get_line_pairs(*texts[:-1])] == ["x4 = 0", "x3 = 0", "x2 = 0"]
    assert get_line_pairs(*texts) == []


def test_two_undos_within_one_pause_remove_both_changes():
    assert get_line_pairs("n = 10\nx", "n = 20\nx", "n = 20\ny", "n = 30\ny", "n = 10\ny") == [("x", "y")]


def test_cleared_and_retyped_line_is_one_change():
    assert get_line_pairs("f(a)\nx", "\nx", "f(b)\nx") == [("f(a)", "f(b)")]


def test_only_the_most_recently_edited_line_is_suppressed():
    history = record_versions("f(a, c)\ng(a, c)", "f(b, c)\ng(a, c)", "f(b, c)\ng(b, c)", "f(b, d)\ng(b, c)")
    assert not history.is_suppressed("a", "g(b, c)", "g(b, d)")
    assert history.is_suppressed("a", "f(b, d)", "f(e, d)")


def test_inserted_lines_do_not_evict_the_change_of_the_same_edit():
    assert get_line_pairs("f(a)", "f(b)" + "\nnew line" * 9) == [("f(a)", "f(b)")]
