"""Reports the engine status to the client: `fim-lsp/status`, work done progress, and window messages."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from fim_lsp.common.errors import describe_internal_error
from fim_lsp.common.warn_once import WarningDeduplicator
from fim_lsp.engine.protocol import EngineStatus, FailedStatus, ReadyStatus, UnloadedStatus
from fim_lsp.lsp.capabilities import has_experimental_capability
from fim_lsp.models.progress import LoadingStatus


class StatusReporter:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self.show_warning_once = WarningDeduplicator(partial(self.show_message, types.MessageType.Warning)).warn_once
        self._engine_status: EngineStatus | None = None
        self._shown_error: str | None = None
        self._disabled_reason: str | None = None
        self._latency_ms: int | None = None
        self._last_sent_params: dict[str, object] | None = None
        # A None item ends the progress report.
        self._progress_queue: asyncio.Queue[LoadingStatus | None] | None = None
        self._progress_task: asyncio.Task[None] | None = None

    def report_engine_status(self, status: EngineStatus | None) -> None:
        """`status` is None if there is no engine."""
        self._engine_status = status
        self._send_status_notification()
        if isinstance(status, LoadingStatus):
            self._report_progress(status)
        elif self._progress_queue:
            self._progress_queue.put_nowait(None)
            self._progress_queue = None
        if status is None or isinstance(status, ReadyStatus):
            self._shown_error = None
        if isinstance(status, FailedStatus):
            # A retry that fails with the same message is only logged.
            if status.message == self._shown_error:
                self.log_message(status.message, types.MessageType.Error)
            else:
                self.show_message(types.MessageType.Error, status.message)
            self._shown_error = status.message
        elif isinstance(status, ReadyStatus):
            for note in status.notes:
                self.show_message(types.MessageType.Info, note)
            self.log_message(f"Ready: {status.display_name}, {status.backend_name} on {status.device}")

    def report_disabled_reason(self, reason: str | None) -> None:
        """`reason` is None if suggestions are enabled."""
        self._disabled_reason = reason
        self._send_status_notification()

    def report_latency(self, latency_ms: float) -> None:
        self._latency_ms = round(latency_ms)
        self._send_status_notification()

    def show_message(self, message_type: types.MessageType, message: str) -> None:
        """Show `message`. It is also logged, because a notification disappears."""
        self.log_message(message, message_type)
        self._server.window_show_message(types.ShowMessageParams(message_type, f"fim-lsp: {message}"))

    def log_message(self, message: str, message_type: types.MessageType = types.MessageType.Info) -> None:
        self._server.window_log_message(types.LogMessageParams(message_type, message))

    @contextmanager
    def log_internal_errors(self) -> Iterator[None]:
        """Log and suppress any exception from the block."""
        try:
            yield
        except Exception as error:
            self.log_message(describe_internal_error(error), types.MessageType.Error)

    @property
    def _client_supports_status(self) -> bool:
        return has_experimental_capability(self._server, "fimLspStatus")

    def _get_state_and_message(self) -> tuple[str, str]:
        status = self._engine_status
        if isinstance(status, FailedStatus):
            return "error", status.message
        if isinstance(status, LoadingStatus) and status.is_downloading:
            return "downloading", status.message
        if self._disabled_reason:
            return "off", self._disabled_reason
        if isinstance(status, LoadingStatus):
            return "loading", status.message
        if isinstance(status, UnloadedStatus):
            return "ready", "The model is unloaded until it is needed."
        if status:
            return "ready", "Ready."
        return "loading", "Starting the engine"

    def _send_status_notification(self) -> None:
        status = self._engine_status
        state, message = self._get_state_and_message()
        params: dict[str, object] = {
            "state": state,
            "message": message,
            "percent": status.percent if isinstance(status, LoadingStatus) else None,
            "model": status.display_name if isinstance(status, ReadyStatus) else None,
            "device": status.device if isinstance(status, ReadyStatus) else None,
            "latencyMs": self._latency_ms,
        }
        if params != self._last_sent_params and self._client_supports_status:
            self._last_sent_params = params
            self._server.protocol.notify("fim-lsp/status", params)

    def _report_progress(self, status: LoadingStatus) -> None:
        if status.percent is None:
            self.log_message(status.message)
        capabilities = self._server.client_capabilities.window
        if self._client_supports_status or not (capabilities and capabilities.work_done_progress):
            return
        if self._progress_queue is None:
            self._progress_queue = asyncio.Queue()
            self._progress_task = asyncio.create_task(self._send_progress_updates(self._progress_queue))
        self._progress_queue.put_nowait(status)

    async def _send_progress_updates(self, updates: asyncio.Queue[LoadingStatus | None]) -> None:
        progress = self._server.work_done_progress
        token = str(uuid.uuid4())
        try:
            await progress.create_async(token)
        except JsonRpcException:
            return
        progress.begin(token, types.WorkDoneProgressBegin("fim-lsp", percentage=0))
        while update := await updates.get():
            progress.report(token, types.WorkDoneProgressReport(message=update.message, percentage=update.percent))
        progress.end(token, types.WorkDoneProgressEnd())
