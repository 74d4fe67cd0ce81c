"""Passes edits, shown completions and dismissals to their consumers: usage counts, rejections and recent edits."""

from collections.abc import Callable

from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.document.positions import Position, PositionLike
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.shown_completions import ShownCompletions
from fim_lsp.lsp.recent_edits import RecentEditTracker
from fim_lsp.lsp.usage_tracker import UsageTracker
from fim_lsp.lsp.workspace import Buffer
from fim_lsp.retrieval.project import ProjectRegistry


class CompletionFeedback:
    def __init__(self, projects: ProjectRegistry, on_warning: Callable[[str], None]) -> None:
        self._projects = projects
        self._usage_tracker = UsageTracker(on_warning)
        self._recent_edit_tracker = RecentEditTracker()

    def record_edits(self, buffer: Buffer, edits: list[RangeEdit | None]) -> Position | None:
        """Return the cursor position if `edits` are an accept or end with a keystroke, and otherwise None."""
        is_accept = self._usage_tracker.record_edits(buffer, edits)
        edit = edits[-1] if edits else None
        if edit is None:
            return None
        buffer.rejections.record_edit(edit)
        if buffer.language_group and not buffer.exclusion_policy.get_exclusion_reason():
            self._recent_edit_tracker.record_edit(buffer, edit, self._projects.get_project(buffer.path).recent_edits)
        return edit.cursor if is_accept or edit.is_keystroke else None

    def record_shown(
        self,
        buffer: Buffer,
        cursor: PositionLike,
        completions: list[InlineCompletion],
        latency_ms: float,
        *,
        is_counted: bool,
    ) -> bool:
        """Return whether `completions` are new, as opposed to the remainder of ones that the user is typing through."""
        line_prefix = buffer.document.get_line_prefix(cursor)
        completed_texts = [completion.apply_to_text(line_prefix, "")[0] for completion in completions]
        shown = ShownCompletions(cursor.line, completed_texts)
        buffer.rejections.record_shown(shown)
        start_column = len(line_prefix) - max(completion.replaced_prefix_length for completion in completions)
        return self._usage_tracker.record_shown(buffer, shown, start_column, latency_ms, is_counted=is_counted)

    def record_dismissal(self, buffer: Buffer, cursor: PositionLike) -> None:
        buffer.rejections.record_dismissal(cursor.line, buffer.document.get_line_prefix(cursor))

    def record_cursor_move(self) -> None:
        self._usage_tracker.clear_shown_completion()

    def is_rejected(self, buffer: Buffer, row: int, line_prefix: str, completion: InlineCompletion) -> bool:
        return buffer.rejections.is_rejected(row, line_prefix, completion.apply_to_text(line_prefix, "")[0])

    def flush_counts(self) -> None:
        self._usage_tracker.flush_counts()
