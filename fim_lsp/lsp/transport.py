"""Reads JSON-RPC messages and rejects invalid ones.

pygls drops an invalid message, which would leave a request without a response or a document without an edit.
"""

import json
import re
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, BinaryIO

from lsprotocol.types import SHUTDOWN, ErrorCodes
from pygls.exceptions import JsonRpcException
from pygls.protocol import LanguageServerProtocol

from fim_lsp.common.limits import MAX_TEXT_BYTES, TOO_LARGE_MESSAGE

MAX_HEADER_BYTES = 1024
# The `id` and `uri` fields are within this distance of the start or the end of a message body.
EDGE_BYTES = 8192
DISCARD_CHUNK_BYTES = 1 << 20
# Distinguishes a response to a server request from a client request.
REQUEST_ID_PREFIX = "fim-lsp-"
# It cannot match inside a JSON string, where the quotes are escaped.
_FIELD_PATTERN_TEMPLATE = r'"{}"\s*:\s*(\d{{1,18}}|"(?:[^"\\]|\\.)*")'


class MessageReader:
    """Wraps the input stream that pygls reads. It limits the message size and replaces invalid UTF-8."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        # The first and last `EDGE_BYTES` of the last message body.
        self._body_edges = b""
        self.was_too_large = False

    def readline(self) -> bytes:
        return self._stream.readline(MAX_HEADER_BYTES)

    def read(self, size: int) -> bytes:
        """Return a message body of `size` bytes.

        Each invalid UTF-8 byte, which Neovim sends for a binary file, becomes one `?`, so columns are preserved.
        """
        self.was_too_large = size > MAX_TEXT_BYTES
        body = self._discard_body(size) if self.was_too_large else self._stream.read(size)
        self._body_edges = body[:EDGE_BYTES] + body[-EDGE_BYTES:]
        if body.isascii():
            return body
        return body.decode(errors="surrogateescape").encode(errors="replace")

    def find_field(self, name: str) -> Any:
        """Return the integer or string field `name` of the last message, even if its JSON is malformed, or None."""
        match = re.search(_FIELD_PATTERN_TEMPLATE.format(name), self._body_edges.decode(errors="replace"))
        if match is None:
            return None
        try:
            return json.loads(match[1])
        except ValueError:
            return None

    def _discard_body(self, size: int) -> bytes:
        """Consume `size` bytes. Return the two edges, joined by a NUL byte so that JSON parsing fails."""
        head = self._stream.read(EDGE_BYTES)
        tail = head
        remaining_bytes = size - len(head)
        while remaining_bytes and (chunk := self._stream.read(min(remaining_bytes, DISCARD_CHUNK_BYTES))):
            tail = (tail + chunk)[-EDGE_BYTES:]
            remaining_bytes -= len(chunk)
        return head + b"\0" + tail


class ValidatingProtocol(LanguageServerProtocol):
    """Sends an error response to each invalid request."""

    message_reader: MessageReader
    # Called with the reason, and with the document URI of the message unless it is a request.
    on_invalid_message: Callable[[str, str | None], None]
    _has_received_shutdown = False

    def send_request(
        self,
        method: str,
        params: Any = None,
        callback: Callable[[Any], None] | None = None,
        msg_id: str | int | None = None,
    ) -> Future[Any]:
        return super().send_request(method, params, callback, msg_id or f"{REQUEST_ID_PREFIX}{uuid.uuid4()}")

    def handle_message(self, message: Any) -> None:
        if getattr(message, "jsonrpc", None) != self.VERSION:
            self._reject_message(ErrorCodes.InvalidRequest, "is not JSON-RPC 2.0")
        elif self._has_received_shutdown and hasattr(message, "id") and hasattr(message, "method"):
            self._reject_message(ErrorCodes.InvalidRequest, "came after `shutdown`")
        else:
            if getattr(message, "method", None) == SHUTDOWN:
                self._has_received_shutdown = True
            super().handle_message(message)

    def reject_unparsed_message(self, error: Exception) -> None:
        """Reject the last message, for which pygls raised `error` during deserialization."""
        if isinstance(error, JsonRpcException):
            self._reject_message(ErrorCodes.InvalidParams, "has wrong parameters")
        elif self.message_reader.was_too_large:
            self._reject_message(ErrorCodes.ParseError, TOO_LARGE_MESSAGE)
        else:
            self._reject_message(ErrorCodes.ParseError, "is not JSON that the server can parse")

    def _reject_message(self, code: int, reason: str) -> None:
        request_id = self.message_reader.find_field("id")
        uri = self.message_reader.find_field("uri")
        is_response = str(request_id).startswith(REQUEST_ID_PREFIX) and not self.message_reader.find_field("method")
        if request_id is not None and not is_response:
            self._send_error(request_id, code, f"The message {reason}.")
        self.on_invalid_message(reason, uri if isinstance(uri, str) and request_id is None else None)

    def _send_error(self, request_id: str | int, code: int, message: str) -> None:
        """Write the response directly: pygls has no public method that sends one."""
        assert self.writer
        response = {"jsonrpc": self.VERSION, "id": request_id, "error": {"code": code, "message": message}}
        body = json.dumps(response).encode()
        self.writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
