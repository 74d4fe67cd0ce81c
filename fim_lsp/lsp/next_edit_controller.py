"""Searches for next-edit suggestions after the user stops typing. A keystroke only restarts the debounce timer."""

import asyncio
from collections.abc import Callable, Coroutine
from itertools import islice
from typing import Any

from lsprotocol import types

from fim_lsp.common.errors import UserError
from fim_lsp.document.change_recorder import ChangeRecorder
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.lsp.next_edit_chain import find_applied_suggestion, rebase_suggestions
from fim_lsp.lsp.next_edit_display import NextEditDisplay
from fim_lsp.lsp.session import Session
from fim_lsp.lsp.status import StatusReporter
from fim_lsp.lsp.workspace import Buffer, Workspace
from fim_lsp.next_edit.documentation_blocks import find_documentation_blocks
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from fim_lsp.next_edit.pipeline import RowSelection

NEXT_EDIT_DEBOUNCE_SECONDS = 0.3
MAX_OTHER_BUFFERS = 6


class NextEditController:
    def __init__(
        self,
        session: Session,
        workspace: Workspace,
        display: NextEditDisplay,
        status: StatusReporter,
        on_search_end: Callable[[], None],
    ) -> None:
        self._session = session
        self._workspace = workspace
        self._display = display
        self._status = status
        # A search may displace the completion prompt from the KV cache, and this callback can prefetch it again.
        self._on_search_end = on_search_end
        self._recorder = ChangeRecorder()
        self._history = self._recorder.history
        # The old and new lines of the last search's suggestions.
        self._suggested_line_pairs: set[tuple[str, str]] = set()
        self._search_task: asyncio.Task[None] | None = None

    def handle_edit(self, buffer: Buffer) -> bool:
        """Return whether the edit applied a suggestion. Any other edit clears the chain."""
        is_accept = self._advance_chain(buffer)
        if not is_accept:
            self.clear_suggestions()
        self._recorder.mark_edited(buffer, is_accept=is_accept)
        # An accept or an undo is recorded immediately. Coalesced with the next edits, an undo and a repeated rename
        # would look like a rejection, and a long chain like a formatter's edit.
        if is_accept or self._recorder.is_undo(buffer):
            with self._status.log_internal_errors():
                self._record_pending_edits()
        if not self._display.suggestions:
            self._search_task = asyncio.create_task(self._search_after_debounce(buffer))
        return is_accept

    def handle_dismissal(self) -> None:
        """Record the first suggestion as rejected, and show the next."""
        if self._display.suggestions:
            dismissed = self._display.suggestions[0]
            for old_line, new_line in dismissed.line_pairs:
                self._history.record_rejection(dismissed.snapshot.document_id, old_line, new_line)
        self._display.show_suggestions(self._display.suggestions[1:])

    def clear_suggestions(self) -> None:
        if self._search_task:
            self._search_task.cancel()
        self._display.show_suggestions([])

    def can_update_range(self, buffer: Buffer, target_range: types.Range) -> bool:
        """Return whether the update command applies: `target_range` is a selection, or is in documentation."""
        if not (self._history.latest_changes and self._session.settings.follow_ups):
            return False
        snapshot = buffer.get_snapshot()
        if snapshot is None or target_range.start.line >= len(snapshot.lines):
            return False
        if target_range.start != target_range.end:
            return True
        column = len(buffer.document.get_line_prefix(target_range.start))
        return snapshot.get_text_kind(target_range.start.line, column) == "prose"

    async def update_range(self, buffer: Buffer, target_range: types.Range) -> None:
        """Run the update command: merge all suggestions for `target_range` into one edit."""
        self.clear_suggestions()
        task = asyncio.create_task(self._run_with_error_logging(self._search_in_range(buffer, target_range)))
        self._search_task = task
        await asyncio.wait([task])

    def _advance_chain(self, buffer: Buffer) -> bool:
        suggestions = self._display.suggestions
        snapshot = buffer.get_snapshot() if suggestions else None
        if snapshot is None:
            return False
        applied = find_applied_suggestion(suggestions, snapshot)
        if applied is None:
            return False
        remaining = rebase_suggestions(suggestions, applied, snapshot)
        self._display.show_suggestions(remaining, is_done=not remaining)
        return True

    async def _search_after_debounce(self, buffer: Buffer) -> None:
        await asyncio.sleep(NEXT_EDIT_DEBOUNCE_SECONDS)
        # The edited buffer may not have the focus, and the status must keep describing the buffer that has it.
        focused_buffer = self._session.focused_buffer
        if focused_buffer and self._workspace.buffers.get(focused_buffer.uri) is focused_buffer:
            buffer = focused_buffer
        await self._run_with_error_logging(self._search_and_show(buffer))

    async def _search_and_show(self, buffer: Buffer) -> None:
        self._display.show_suggestions(await self._find_suggestions(buffer))

    async def _search_in_range(self, buffer: Buffer, target_range: types.Range) -> None:
        suggestions = []
        snapshot = buffer.get_snapshot()
        if snapshot:
            selection = RowSelection(snapshot, _get_target_rows(snapshot, target_range))
            suggestions = await self._find_suggestions(buffer, selection)
        if snapshot and suggestions:
            revision = {row: line for suggestion in suggestions for row, line in suggestion.revision.items()}
            self._display.show_requested_suggestion(EditSuggestion(snapshot, revision, suggestions[0].probability))
        else:
            self._status.show_message(types.MessageType.Info, "Your last changes require no update here.")

    async def _find_suggestions(self, buffer: Buffer, selection: RowSelection | None = None) -> list[EditSuggestion]:
        self._record_pending_edits()
        if not self._history.latest_changes:
            return []
        self._session.set_focus(buffer)
        engine = self._session.get_next_edit_engine()
        if engine is None or not buffer.get_snapshot():
            return []
        project = self._session.projects.get_project(buffer.path)
        # `Project.read_redacted_text` decides which files may be read as context, as it does for completions.
        other_buffers = (
            other
            for other in reversed(self._workspace.buffers.values())
            if other is not buffer
            and self._is_related(buffer, other)
            and self._session.projects.get_project(other.path) is project
            and project.read_redacted_text(other.real_path, other.language_group)
        )
        searched_buffers = [buffer, *islice(other_buffers, MAX_OTHER_BUFFERS)]
        snapshots = [snapshot for snapshot in map(Buffer.get_snapshot, searched_buffers) if snapshot]
        try:
            suggestions = await engine.suggest_edits(self._history, snapshots, selection)
        finally:
            self._on_search_end()
        self._suggested_line_pairs = {pair for suggestion in suggestions for pair in suggestion.line_pairs}
        return suggestions

    def _is_related(self, buffer: Buffer, other: Buffer) -> bool:
        is_same_group = bool(buffer.language_group) and other.language_group == buffer.language_group
        return (
            self._session.settings.other_files
            and self._session.is_language_enabled(other)
            and (is_same_group or other.language == "markdown")
        )

    def _record_pending_edits(self) -> None:
        self._recorder.record_pending_edits(self._suggested_line_pairs, is_enabled=self._session.settings.follow_ups)

    async def _run_with_error_logging(self, coroutine: Coroutine[Any, Any, None]) -> None:
        with self._status.log_internal_errors():
            try:
                await coroutine
            except UserError as error:
                self._status.log_message(str(error), types.MessageType.Warning)


def _get_target_rows(snapshot: DocumentSnapshot, target_range: types.Range) -> range:
    """Return the rows of a selection. For an empty range, return the documentation block around it, or its row."""
    is_empty = target_range.start == target_range.end
    if is_empty:
        for block in find_documentation_blocks(snapshot):
            if target_range.start.line in block.rows:
                return block.rows
    stop_row = target_range.end.line
    if is_empty or target_range.end.character:
        stop_row += 1
    return range(target_range.start.line, min(stop_row, len(snapshot.lines)))
