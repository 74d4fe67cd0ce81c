"""The user's recent edits, coalesced from keystrokes into one change per line."""

import re
import time
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace

from rapidfuzz.distance import Indel, LCSseq

# The number of changes that can trigger a model request.
MAX_LATEST_CHANGES = 3
MAX_HISTORY_ENTRIES = 200
# A change is stale after edits to this many other lines, inserted lines included.
MAX_RECENT_ENTRIES = 6
# A larger edit comes from a formatter, a checkout or a paste.
MAX_CHANGED_LINES = 40
# In a hunk of several lines, an old and a new line are paired only from this similarity.
MIN_LINE_SIMILARITY = 0.5
REJECTION_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class LineChange:
    """A change to one line. `old_line` is empty if the line was inserted."""

    document_id: str
    row: int
    old_line: str
    new_line: str
    # The stripped lines that, before the change, contained a word that `new_line` adds. A rename may capture those.
    lines_with_new_words: frozenset[str] = field(default=frozenset(), compare=False, repr=False)


@dataclass(eq=False)
class _HistoryEntry:
    change: LineChange
    # The earlier texts of the line within this entry. A change back to one of them is an undo.
    previous_texts: set[str] = field(default_factory=set)
    # False for an accepted suggestion, and for an entry that a bulk edit of its document has invalidated.
    can_trigger: bool = True
    # The line before the user typed `change.old_line`: empty for an inserted line, None if they did not type it.
    line_before_typing: str | None = None

    @property
    def is_retraction(self) -> bool:
        """Whether the change only deletes text that the user typed earlier, as undo and backspace do."""
        if self.line_before_typing is None:
            return False
        old_line, new_line = self.change.old_line, self.change.new_line
        return _is_subsequence(self.line_before_typing, new_line) and _is_subsequence(new_line, old_line)


class EditHistory:
    """The recent line changes in all documents, and the suggestions that the user has rejected."""

    def __init__(self) -> None:
        # Newest first.
        self._entries: deque[_HistoryEntry] = deque(maxlen=MAX_HISTORY_ENTRIES)
        # The entries of the last edit. The next edit of the same line is coalesced into its entry.
        self._open_entries: list[_HistoryEntry] = []
        # The expiry time of each dismissed or undone suggestion, by document id, old line and new line.
        self._rejection_expiry_times: dict[tuple[str, str, str], float] = {}

    @property
    def latest_changes(self) -> list[LineChange]:
        """The first `MAX_LATEST_CHANGES` of `get_recent_changes`."""
        return self.get_recent_changes()[:MAX_LATEST_CHANGES]

    def get_recent_changes(self) -> list[LineChange]:
        """Return the changes that can make other lines outdated, newest first.

        Inserted lines, cleared lines, retractions and whitespace-only changes are excluded.
        """
        entry_limit = max(MAX_RECENT_ENTRIES, len(self._open_entries))
        recent_entries = [entry for entry in self._entries if entry.can_trigger][:entry_limit]
        changes = (entry.change for entry in recent_entries if not entry.is_retraction)
        return [
            change
            for change in changes
            if change.old_line.strip() and change.new_line.strip() and not _is_whitespace_only(change)
        ]

    def get_current_line(self, change: LineChange) -> str:
        """Return the text of the line of `change` after all later changes to that line."""
        line = change.new_line
        is_later = False
        for entry in reversed(self._entries):
            if is_later and entry.change.document_id == change.document_id and entry.change.old_line == line:
                line = entry.change.new_line
            is_later = is_later or entry.change is change
        return line

    def record_edit(
        self,
        document_id: str,
        old_lines: list[str],
        new_lines: list[str],
        suggested_pairs: Container[tuple[str, str]] = (),
    ) -> None:
        """Record the difference between `old_lines` and `new_lines`: all edits since the last typing pause.

        A change whose (old line, new line) is in `suggested_pairs` is an accepted suggestion, and triggers nothing.
        """
        changes = diff_lines(document_id, old_lines, new_lines)
        if changes is None:
            for entry in self._entries:
                if entry.change.document_id == document_id:
                    entry.can_trigger = False
            changes = []
        # Inserted lines are recorded first, so that they do not make the other changes of this edit stale.
        changes.sort(key=lambda change: bool(change.old_line))
        undone_changes = [
            entry.change for change in changes for entry in self._find_undone_entries(change) if entry.can_trigger
        ]
        entries = [
            self._coalesce_change(change, was_suggested=(change.old_line, change.new_line) in suggested_pairs)
            for change in changes
        ]
        self._open_entries = [entry for entry in entries if entry.can_trigger and entry in self._entries]
        for entry in self._open_entries:
            lines_with_new_words = self._find_lines_with_new_words(entry.change, old_lines)
            entry.change = replace(entry.change, lines_with_new_words=lines_with_new_words)
        self._expire_rejections(undone_changes)

    def record_rejection(self, document_id: str, old_line: str, new_line: str) -> None:
        self._rejection_expiry_times[document_id, old_line, new_line] = time.monotonic() + REJECTION_TIMEOUT_SECONDS

    def is_rejected(self, document_id: str, old_line: str, new_line: str) -> bool:
        expiry_time = self._rejection_expiry_times.get((document_id, old_line, new_line))
        return expiry_time is not None and time.monotonic() < expiry_time

    def is_suppressed(self, document_id: str, old_line: str, new_line: str) -> bool:
        """Return whether the user has just written `old_line`, or has rejected its replacement by `new_line`."""
        open_changes = [entry.change for entry in self._open_entries if not _is_whitespace_only(entry.change)]
        is_just_written = any(
            change.document_id == document_id and change.new_line == old_line
            for change in [*self.latest_changes[:1], *open_changes]
        )
        return is_just_written or self.is_rejected(document_id, old_line, new_line)

    def _expire_rejections(self, undone_changes: list[LineChange]) -> None:
        """Drop the rejections that have timed out, or whose trigger edit is among `undone_changes`.

        Repeating an undone edit therefore yields its suggestions again.
        """
        undone_words = {
            word for change in undone_changes for word in _get_words(change.old_line) ^ _get_words(change.new_line)
        }
        self._rejection_expiry_times = {
            (document_id, old_line, new_line): expiry_time
            for (document_id, old_line, new_line), expiry_time in self._rejection_expiry_times.items()
            if self.is_rejected(document_id, old_line, new_line)
            and undone_words.isdisjoint(_get_words(old_line) ^ _get_words(new_line))
        }

    def _find_lines_with_new_words(self, change: LineChange, lines: list[str]) -> frozenset[str]:
        """Return the `lines` that contain a word that `change` adds, unless the user made the same change there."""
        added_words = _get_added_words(change)
        removed_words = _get_removed_words(change)
        if not removed_words or not added_words:
            return frozenset()
        pattern = re.compile(rf"\b(?:{'|'.join(added_words)})\b")
        replaced_lines = {
            entry.change.new_line
            for entry in self._entries
            if removed_words & _get_removed_words(entry.change) and added_words & _get_added_words(entry.change)
        }
        return frozenset(line.strip() for line in filter(pattern.search, lines) if line not in replaced_lines)

    def _coalesce_change(self, change: LineChange, was_suggested: bool) -> _HistoryEntry:
        """Add `change` to the history as an undo, as the continuation of an open entry, or as a new entry."""
        previous_entry = self._find_previous_entry(change)
        if undone_entries := self._find_undone_entries(change):
            for undone in undone_entries:
                self._entries.remove(undone)
                if not undone.can_trigger:
                    self.record_rejection(undone.change.document_id, undone.change.old_line, undone.change.new_line)
            oldest_entry = undone_entries[-1]
            entry = replace(oldest_entry, change=replace(change, old_line=oldest_entry.change.old_line))
        elif not was_suggested and previous_entry and previous_entry in self._open_entries:
            self._entries.remove(previous_entry)
            entry = replace(
                previous_entry,
                change=replace(change, old_line=previous_entry.change.old_line),
                previous_texts=previous_entry.previous_texts | {change.old_line},
            )
        else:
            entry = _HistoryEntry(change, previous_texts={change.old_line}, can_trigger=not was_suggested)
            if previous_entry:
                is_inserted_line = previous_entry.line_before_typing == ""
                entry.line_before_typing = "" if is_inserted_line else previous_entry.change.old_line.strip()
        if entry.change.old_line != entry.change.new_line:
            self._entries.appendleft(entry)
        return entry

    def _find_previous_entry(self, change: LineChange, excluded: Container[_HistoryEntry] = ()) -> _HistoryEntry | None:
        """Return the nearest entry that produced `change.old_line`. For a blank line, the rows must be equal too."""
        candidates = (
            entry
            for entry in self._entries
            if entry.change.document_id == change.document_id
            and entry.change.new_line == change.old_line
            and entry not in excluded
            and (change.old_line.strip() or entry.change.row == change.row)
        )
        return min(candidates, key=lambda entry: abs(entry.change.row - change.row), default=None)

    def _find_undone_entries(self, change: LineChange) -> list[_HistoryEntry]:
        """Return the line's entries, newest first, back to the one in which its text was last `change.new_line`.

        The result is empty if `change` is not an undo.
        """
        entries: list[_HistoryEntry] = []
        later_change = change
        while entry := self._find_previous_entry(later_change, excluded=entries):
            entries.append(entry)
            if change.new_line in entry.previous_texts:
                return entries
            later_change = entry.change
        return []


def diff_lines(document_id: str, old_lines: list[str], new_lines: list[str]) -> list[LineChange] | None:
    """Return a change for each modified or inserted line, or None if more than `MAX_CHANGED_LINES` lines differ."""
    # A modified line counts as one deletion and one insertion.
    max_distance = 2 * MAX_CHANGED_LINES
    if Indel.distance(old_lines, new_lines, score_cutoff=max_distance) > max_distance:
        return None
    changes: list[LineChange] = []
    for removed_rows, added_rows in find_diff_hunks(old_lines, new_lines):
        unpaired_lines = [old_lines[row] for row in removed_rows]
        is_single_line_hunk = len(removed_rows) == len(added_rows) == 1
        for row in added_rows:
            new_line = new_lines[row]
            old_line = max(unpaired_lines, key=lambda line: Indel.normalized_similarity(line, new_line), default="")
            is_paired = is_single_line_hunk or Indel.normalized_similarity(old_line, new_line) >= MIN_LINE_SIMILARITY
            if not is_paired:
                old_line = ""
            elif unpaired_lines:
                unpaired_lines = unpaired_lines[unpaired_lines.index(old_line) + 1 :]
            changes.append(LineChange(document_id, row, old_line, new_line))
    return changes


def find_diff_hunks(old_items: list[str], new_items: list[str]) -> Iterator[tuple[range, range]]:
    """Yield the indices that each hunk removes from `old_items`, and those that it adds to `new_items`."""
    old_index = new_index = 0
    for block in Indel.editops(old_items, new_items).as_matching_blocks():
        if (block.a, block.b) != (old_index, new_index):
            yield range(old_index, block.a), range(new_index, block.b)
        old_index = block.a + block.size
        new_index = block.b + block.size


def _get_words(line: str) -> set[str]:
    return set(re.findall(r"\w+", line))


def _get_added_words(change: LineChange) -> set[str]:
    return _get_words(change.new_line) - _get_words(change.old_line)


def _get_removed_words(change: LineChange) -> set[str]:
    return _get_words(change.old_line) - _get_words(change.new_line)


def _is_whitespace_only(change: LineChange) -> bool:
    return _remove_whitespace(change.old_line) == _remove_whitespace(change.new_line)


def _is_subsequence(subsequence: str, text: str) -> bool:
    """Return whether `text` contains the characters of `subsequence` in order, ignoring whitespace."""
    characters = _remove_whitespace(subsequence)
    return LCSseq.similarity(characters, _remove_whitespace(text)) == len(characters)


def _remove_whitespace(line: str) -> str:
    return "".join(line.split())
