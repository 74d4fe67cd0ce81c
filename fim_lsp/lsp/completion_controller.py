"""Runs the latest completion request and its prefetch, and cancels those that it supersedes.

Generation starts at the keystroke's `didChange`, so it overlaps the editor's debounce before the request.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lsprotocol import types

from fim_lsp.common.errors import UserError
from fim_lsp.common.text import normalize_text
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.completion.prefetch import is_prefetch_allowed, prefetch_after_completion, prefetch_at_cursor
from fim_lsp.completion.result import CompletionResult, EmptyReason
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.lsp.completion_feedback import CompletionFeedback
from fim_lsp.lsp.session import Session
from fim_lsp.lsp.status import StatusReporter
from fim_lsp.lsp.to_protocol import to_lsp_position
from fim_lsp.lsp.workspace import Buffer, Workspace

# The response is sent before the status notification with its latency.
LATENCY_REPORT_DELAY_SECONDS = 0.01
# The response to the last request is sent before the prefetch builds its prompts.
PREFETCH_DELAY_SECONDS = 0.003
MAX_INVOKED_COMPLETIONS = 3

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompletionRequest:
    buffer: Buffer
    # The value of `buffer.edit_count` at the time of the request.
    edit_count: int
    position: types.Position
    is_invoked: bool = False
    # The item that is selected in the editor's completion menu. The completion continues after its text.
    selected_item: types.SelectedCompletionInfo | None = None


class CompletionController:
    def __init__(self, session: Session, workspace: Workspace, status: StatusReporter) -> None:
        self._session = session
        self._workspace = workspace
        self._status = status
        self.feedback = CompletionFeedback(
            session.projects, lambda message: status.log_message(message, types.MessageType.Warning)
        )
        # The request that an edit started and that the client has not sent yet.
        self._unclaimed_request: CompletionRequest | None = None
        self._completion_task: asyncio.Task[list[InlineCompletion]] | None = None
        self._prefetch_task: asyncio.Task[None] | None = None
        # The last prefetch, unless an edit has made it stale.
        self._cursor_prefetch: Callable[[], Awaitable[None]] | None = None

    async def get_completions(
        self,
        buffer: Buffer,
        position: types.Position,
        *,
        is_invoked: bool = False,
        selected_item: types.SelectedCompletionInfo | None = None,
    ) -> list[InlineCompletion]:
        """Return the completions at `position`. The list is empty if a newer request or an edit supersedes this one."""
        start_time = time.perf_counter()
        request = CompletionRequest(buffer, buffer.edit_count, position, is_invoked, selected_item)
        task = self._start_request(request)
        if task is None:
            return []
        # This call now owns the task, so a second request for the same position supersedes it.
        self._unclaimed_request = None
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled() or buffer.edit_count != request.edit_count:
            return []
        completions = task.result()
        if completions and not selected_item:
            self._record_shown(buffer, position, completions, start_time)
        return completions

    def handle_edits(self, buffer: Buffer, edits: list[RangeEdit | None]) -> None:
        """Record `edits`, and start a completion if the last one is a keystroke or an accept."""
        self._cursor_prefetch = None
        if cursor := self.feedback.record_edits(buffer, edits):
            self._start_request(CompletionRequest(buffer, buffer.edit_count, to_lsp_position(cursor)))

    def handle_dismissal(self, buffer: Buffer, position: types.Position) -> None:
        self.feedback.record_dismissal(buffer, position)

    def handle_cursor_move(self, buffer: Buffer, position: types.Position) -> None:
        """Prefetch at `position`. If prefetch is not allowed, only load the model."""
        self.feedback.record_cursor_move()
        pipeline = self._focus_buffer(buffer)
        if pipeline is None or _is_running(self._completion_task):
            return
        if is_prefetch_allowed(self._session.settings.work_ahead):
            context = CompletionContext(*self._workspace.split_at(buffer, position))
            self._schedule_prefetch(partial(prefetch_at_cursor, pipeline, context))
        else:
            self._schedule_prefetch(pipeline.wait_until_engine_ready)

    def cancel_requests(self) -> None:
        self._unclaimed_request = None
        self._cursor_prefetch = None
        for task in (self._completion_task, self._prefetch_task):
            if task:
                task.cancel()
        self._completion_task = None
        self._prefetch_task = None

    def restore_cursor_prompt(self) -> None:
        """Repeat the last prefetch after other requests have replaced its prompt in the KV cache.

        A prefetch that is still running ends with a prefill of that prompt anyway.
        """
        if self._cursor_prefetch and not _is_running(self._prefetch_task):
            self._schedule_prefetch(self._cursor_prefetch)

    def _record_shown(
        self, buffer: Buffer, position: types.Position, completions: list[InlineCompletion], start_time: float
    ) -> None:
        latency_ms = (time.perf_counter() - start_time) * 1000
        is_new = self.feedback.record_shown(
            buffer, position, completions, latency_ms, is_counted=self._session.settings.statistics
        )
        if is_new:
            asyncio.get_running_loop().call_later(LATENCY_REPORT_DELAY_SECONDS, self._status.report_latency, latency_ms)

    def _schedule_prefetch(self, prefetch: Callable[[], Awaitable[None]]) -> None:
        async def run_prefetch() -> None:
            await asyncio.sleep(PREFETCH_DELAY_SECONDS)
            with self._suppress_errors():
                await prefetch()

        if self._prefetch_task:
            self._prefetch_task.cancel()
        self._prefetch_task = asyncio.create_task(run_prefetch())
        self._cursor_prefetch = prefetch

    def _focus_buffer(self, buffer: Buffer) -> CompletionPipeline | None:
        """Return the pipeline of `buffer`, or None if suggestions are disabled for it."""
        self._workspace.mark_recently_used(buffer)
        self._session.set_focus(buffer)
        return self._session.get_completion_pipeline()

    def _start_request(self, request: CompletionRequest) -> asyncio.Task[list[InlineCompletion]] | None:
        """Return the task for `request`. It is reused if an edit has already started an equal request."""
        pipeline = self._focus_buffer(request.buffer)
        if pipeline is None:
            self.cancel_requests()
        elif request != self._unclaimed_request:
            self.cancel_requests()
            self._unclaimed_request = request
            self._completion_task = asyncio.create_task(self._run_request(pipeline, request))
        return self._completion_task

    async def _run_request(self, pipeline: CompletionPipeline, request: CompletionRequest) -> list[InlineCompletion]:
        with self._suppress_errors():
            context = self._create_context(request)
            result = await pipeline.complete(context)
            if context.trigger is Trigger.AUTOMATIC_WITH_PREFETCH:
                self._schedule_prefetch(partial(prefetch_after_completion, pipeline, context, result.completion))
            result = self._remove_unusable_completions(result, request, context)
            if logger.isEnabledFor(logging.DEBUG):
                logger.debug("Completion: %s", json.dumps(result.get_diagnostics()))
            return list(result.completions)
        return []

    def _remove_unusable_completions(
        self, result: CompletionResult, request: CompletionRequest, context: CompletionContext
    ) -> CompletionResult:
        """Remove an automatic completion that the user has rejected, and those that conflict with the selected item."""
        if result.completion and not request.is_invoked:
            line_prefix = context.text_before.rpartition("\n")[2]
            if self.feedback.is_rejected(request.buffer, request.position.line, line_prefix, result.completion):
                return replace(result, completions=(), empty_reason=EmptyReason.REJECTED_BEFORE)
        if result.completions and request.selected_item:
            completions = [completion for completion in result.completions if not completion.replaced_prefix_length]
            empty_reason = None if completions else EmptyReason.CONFLICTS_WITH_MENU_ITEM
            return replace(result, completions=completions, empty_reason=empty_reason)
        return result

    def _create_context(self, request: CompletionRequest) -> CompletionContext:
        prefix, suffix = self._get_prefix_and_suffix(request)
        if request.is_invoked:
            return CompletionContext(prefix, suffix, Trigger.INVOKED, MAX_INVOKED_COMPLETIONS)
        if is_prefetch_allowed(self._session.settings.work_ahead):
            return CompletionContext(prefix, suffix, Trigger.AUTOMATIC_WITH_PREFETCH)
        return CompletionContext(prefix, suffix, Trigger.AUTOMATIC)

    def _get_prefix_and_suffix(self, request: CompletionRequest) -> tuple[str, str]:
        """Return the text before and after the cursor, as if the selected menu item were accepted."""
        selected_item = request.selected_item
        if selected_item is None:
            return self._workspace.split_at(request.buffer, request.position)
        prefix, _ = self._workspace.split_at(request.buffer, selected_item.range.start)
        _, suffix = self._workspace.split_at(request.buffer, selected_item.range.end)
        return prefix + normalize_text(selected_item.text), suffix

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        # A UserError is not logged, because the engine has already reported it.
        with self._status.log_internal_errors(), suppress(UserError):
            yield


def _is_running(task: asyncio.Task[Any] | None) -> bool:
    return task is not None and not task.done()
