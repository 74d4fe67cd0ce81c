import pytest

from fim_lsp.completion import rejections
from fim_lsp.completion.rejections import RejectionTracker
from fim_lsp.document.positions import Position
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.shown_completions import ShownCompletions


def record_deletion(tracker, row, line_prefix, deleted_text):
    tracker.record_edit(RangeEdit("", deleted_text, row, line_prefix, Position(row, len(line_prefix))))


@pytest.mark.parametrize(
    ("line_prefix", "completion_text", "expected"),
    [
        ("x = ", "x = f(a, b)", True),
        ("x = ", "x = f(a", True),
        ("x = f", "x = f(a, b)\ny = 1", True),
        ("x = f", "x = f(a, c)", False),
        ("x = f", "x = f(a", False),
        ("x = f(a, b)", "x = f(a, b) + 1", False),
    ],
)
def test_deletion_rejects_only_the_same_text(line_prefix, completion_text, expected):
    tracker = RejectionTracker()
    record_deletion(tracker, 3, "x = ", "f(a, b)")
    assert tracker.is_rejected(3, line_prefix, completion_text) == expected


def test_rejection_expires_after_a_minute(monkeypatch):
    tracker = RejectionTracker()
    tracker.record_shown(ShownCompletions(0, ["def f():\n    pass"]))
    tracker.record_dismissal(0, "def f():")
    assert tracker.is_rejected(0, "def f():", "def f():\n    pass")
    now = rejections.time.monotonic()
    monkeypatch.setattr(rejections.time, "monotonic", lambda: now + 61)
    assert not tracker.is_rejected(0, "def f():", "def f():\n    pass")


def test_consecutive_forward_deletions_reject_only_the_whole_text():
    tracker = RejectionTracker()
    for character in "self.old()":
        record_deletion(tracker, 0, "", character)
    assert tracker.is_rejected(0, "", "self.old()")
    assert not tracker.is_rejected(0, "", "self.other()")


def test_deleted_word_does_not_reject_a_longer_word():
    tracker = RejectionTracker()
    record_deletion(tracker, 0, "x.", "bar")
    assert tracker.is_rejected(0, "x.", "x.bar()")
    assert not tracker.is_rejected(0, "x.", "x.barrel")
