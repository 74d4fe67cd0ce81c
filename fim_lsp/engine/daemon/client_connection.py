"""The daemon's sending side of the connection to one client."""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

from msgspec import json

from fim_lsp.engine.daemon.messages import EngineResponse
from fim_lsp.engine.protocol import EngineOutput


class ClientConnection:
    """Sends from its own thread, so that a suspended client does not block the scheduler or the other clients."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # An encoded response, an event to set once the earlier responses are sent, or None to close the connection.
        self._queue: SimpleQueue[bytes | threading.Event | None] = SimpleQueue()
        threading.Thread(target=self._send_queued_responses, daemon=True).start()

    @property
    def has_unsent_responses(self) -> bool:
        return not self._queue.empty()

    def send(self, response: EngineResponse) -> None:
        self._queue.put(json.encode(response))

    def send_output(self, request_id: int, output: EngineOutput) -> None:
        self.send(EngineResponse(request_id, output))

    def flush(self, timeout_seconds: float) -> None:
        is_flushed = threading.Event()
        self._queue.put(is_flushed)
        is_flushed.wait(timeout_seconds)

    def close(self) -> None:
        self._queue.put(None)

    def _send_queued_responses(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
                continue
            # OSError means that the client has disconnected. The thread that receives from it handles that.
            with suppress(OSError):
                self._connection.send_bytes(item)
        self._connection.close()
