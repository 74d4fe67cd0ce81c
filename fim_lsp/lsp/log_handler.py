"""Forwards the package's `logging` records to the editor's log."""

import asyncio
import logging

from lsprotocol import types

from fim_lsp.lsp.status import StatusReporter

_package_logger = logging.getLogger("fim_lsp")
_MESSAGE_TYPES = {logging.ERROR: types.MessageType.Error, logging.WARNING: types.MessageType.Warning}


class _EditorLogHandler(logging.Handler):
    def __init__(self, status: StatusReporter) -> None:
        super().__init__()
        self._status = status
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        if self._loop.is_closed():
            return
        message_type = _MESSAGE_TYPES.get(record.levelno, types.MessageType.Info)
        # The record's exception is omitted, because its message may contain the user's text.
        self._loop.call_soon_threadsafe(self._status.log_message, record.getMessage(), message_type)


def install_log_handler(status: StatusReporter) -> None:
    """Requires a running event loop. Records may then be logged from any thread."""
    _package_logger.addHandler(_EditorLogHandler(status))


def set_request_logging(is_enabled: bool) -> None:
    """Enable or disable the DEBUG records, which hold the statistics of each request."""
    _package_logger.setLevel(logging.DEBUG if is_enabled else logging.WARNING)
