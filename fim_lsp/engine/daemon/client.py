"""The daemon's IPC client. With it the language server loads no model, and no forward pass blocks its event loop."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from typing import Any, cast

from msgspec import json

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backoff import MAX_DELAY_SECONDS, Backoff
from fim_lsp.engine.daemon.launch import DaemonConnection, connect_to_daemon
from fim_lsp.engine.daemon.messages import (
    HEARTBEAT_INTERVAL_SECONDS,
    AbortRequest,
    ClientMessage,
    Disconnect,
    EngineResponse,
    Heartbeat,
    SubmitRequest,
)
from fim_lsp.engine.daemon.watchdog import get_hang_timeout, wait_for_message
from fim_lsp.engine.protocol import (
    CharacterProbability,
    ContinuationScore,
    EngineConfig,
    EngineOutput,
    EngineRequest,
    EngineStatus,
    FailedStatus,
    FinishEvent,
    FinishReason,
    GenerationRequest,
    NextCharactersRequest,
    ReadyStatus,
    ScoreRequest,
    TextDelta,
    UnloadedStatus,
)
from fim_lsp.engine.state import STOPPED_STATES, EngineEvent, EngineState, get_next_state
from fim_lsp.models.progress import LoadingStatus

# The backoff limit for a failure that is not transient. A load takes many seconds of CPU time, and may exhaust memory.
MAX_RELOAD_DELAY_SECONDS = 600
KILLED_WHILE_LOADING_MESSAGE = (
    "The engine was killed while it loaded the model, possibly for lack of memory. "
    "Close other programs, or set a smaller `model`."
)
ENGINE_STOPPED_MESSAGE = "The engine stopped. The next request starts it again."

_ExitStatus = FailedStatus | UnloadedStatus
_QueuedOutput = EngineOutput | _ExitStatus

logger = logging.getLogger(__name__)


class DaemonClient:
    """The Engine for a local model. It starts to connect when it is created.

    After the daemon has exited, for any reason, the next request starts another. After a failed start, requests
    fail immediately until the backoff has elapsed.
    """

    def __init__(self, config: EngineConfig, on_status: Callable[[EngineStatus], None]) -> None:
        self._config = config
        self._on_status = on_status
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self._request_ids = count(1)
        self._backoff = Backoff()
        # One for each request in flight, by its id.
        self._output_queues: dict[int, asyncio.Queue[_QueuedOutput]] = {}
        self._loading_finished = asyncio.Event()
        self.state = EngineState.LOADING
        # Set by `close`, and sent as soon as there is a connection.
        self._disconnect_message: Disconnect | None = None
        self._start_connecting()

    async def wait_until_ready(self) -> ReadyStatus:
        if self.state in STOPPED_STATES and not self._backoff.is_waiting:
            self._start_connecting()
        while isinstance(self._status, LoadingStatus):
            await self._loading_finished.wait()
        if isinstance(self._status, FailedStatus):
            raise UserError(self._status.message)
        if isinstance(self._status, UnloadedStatus):
            raise UserError(ENGINE_STOPPED_MESSAGE)
        return self._status

    def generate(self, request: GenerationRequest) -> AsyncGenerator[TextDelta | FinishEvent, None]:
        return cast(AsyncGenerator[TextDelta | FinishEvent, None], self._stream_outputs(request))

    async def score_continuations(self, request: ScoreRequest) -> list[ContinuationScore]:
        return [output async for output in self._stream_outputs(request) if isinstance(output, ContinuationScore)]

    async def predict_next_characters(self, request: NextCharactersRequest) -> list[CharacterProbability]:
        return [output async for output in self._stream_outputs(request) if isinstance(output, CharacterProbability)]

    async def _stream_outputs(self, request: EngineRequest) -> AsyncGenerator[EngineOutput, None]:
        await self.wait_until_ready()
        if self.state is EngineState.CLOSED:
            yield FinishEvent(FinishReason.ABORT)
            return
        request_id = next(self._request_ids)
        output_queue = asyncio.Queue[_QueuedOutput]()
        self._output_queues[request_id] = output_queue
        self._send_message(SubmitRequest(request_id, request))
        output = None
        try:
            output = await output_queue.get()
            # The daemon may have exited just before the request reached it. Retry once.
            if isinstance(output, UnloadedStatus):
                await self.wait_until_ready()
                self._send_message(SubmitRequest(request_id, request))
                output = await output_queue.get()
            while isinstance(output, TextDelta | ContinuationScore | CharacterProbability):
                yield output
                output = await output_queue.get()
            if isinstance(output, UnloadedStatus):
                output = FailedStatus(ENGINE_STOPPED_MESSAGE)
                # Another request may have reported the crash already, or started the next daemon.
                if isinstance(self._status, UnloadedStatus):
                    self._set_status(output)
            if isinstance(output, FailedStatus):
                raise UserError(output.message)
            yield output
        finally:
            del self._output_queues[request_id]
            # Abort the request if the caller closed the stream early.
            if not isinstance(output, FinishEvent | FailedStatus):
                self._send_message(AbortRequest(request_id))

    async def close(self, *, keep_alive: bool = False) -> None:
        self._apply_event(EngineEvent.CLOSE)
        self._disconnect_message = Disconnect(keep_alive)
        self._send_message(self._disconnect_message)
        self._broadcast_to_requests(FinishEvent(FinishReason.ABORT))

    def _broadcast_to_requests(self, output: _QueuedOutput) -> None:
        for output_queue in self._output_queues.values():
            output_queue.put_nowait(output)

    def _start_connecting(self) -> None:
        self._apply_event(EngineEvent.LOAD_STARTED)
        self._set_status(LoadingStatus("Starting the engine"))
        threading.Thread(target=self._run_reader_thread, daemon=True).start()

    def _run_reader_thread(self) -> None:
        """Connect, and forward responses to the event loop. A thread, because a Windows pipe cannot be awaited."""
        try:
            daemon, first_message = connect_to_daemon(
                self._config, lambda timeout_seconds: self._call_in_loop(self._handle_daemon_replaced, timeout_seconds)
            )
        except (UserError, OSError) as error:
            self._call_in_loop(self._handle_disconnected, FailedStatus(str(error)))
            return
        self._call_in_loop(self._handle_connected, daemon.connection)
        exit_status = None
        with suppress(EOFError, OSError):
            exit_status = self._forward_responses(daemon, first_message)
        self._call_in_loop(self._handle_disconnected, exit_status)

    def _forward_responses(self, daemon: DaemonConnection, first_message: bytes) -> _ExitStatus:
        """Return why the daemon exited. This thread kills a hung one, as the event loop may be blocked in a send."""
        message = first_message
        is_loading = True
        while True:
            response = json.decode(message, type=EngineResponse)
            if isinstance(response.body, _ExitStatus):
                # Wait for the exit, so that the next request does not connect to the same daemon.
                with suppress(OSError):
                    daemon.connection.poll(HEARTBEAT_INTERVAL_SECONDS)
                return response.body
            self._call_in_loop(self._handle_response, response)
            if isinstance(response.body, ReadyStatus):
                is_loading = False
            timeout_seconds = get_hang_timeout(is_loading=is_loading)
            if not wait_for_message(daemon.connection, timeout_seconds):
                break
            message = daemon.connection.recv_bytes()
        daemon.address.kill_daemon(daemon.pid)
        return FailedStatus(f"{_describe_hang(timeout_seconds)} The next request starts another.")

    def _call_in_loop(self, callback: Callable[[Any], None], argument: object) -> None:
        with suppress(RuntimeError):  # The event loop is closed.
            self._loop.call_soon_threadsafe(callback, argument)

    def _handle_daemon_replaced(self, timeout_seconds: int) -> None:
        self._set_status(LoadingStatus(f"{_describe_hang(timeout_seconds)} Starting another."))

    def _handle_connected(self, connection: Connection) -> None:
        self._connection = connection
        if self._disconnect_message:
            self._send_message(self._disconnect_message)

    def _handle_response(self, response: EngineResponse) -> None:
        if isinstance(response.body, Heartbeat):
            return
        if not isinstance(response.body, EngineOutput):
            self._set_status(response.body)
        elif output_queue := self._output_queues.get(response.request_id):
            output_queue.put_nowait(response.body)

    def _handle_disconnected(self, exit_status: _ExitStatus | None) -> None:
        """An `exit_status` of None means that the daemon ended unannounced."""
        if self._connection:
            self._connection.close()
        self._connection = None
        self._apply_event(EngineEvent.IDLE_TIMEOUT if isinstance(exit_status, UnloadedStatus) else EngineEvent.FAILURE)
        if exit_status is None and self.state is EngineState.LOAD_FAILED:
            exit_status = FailedStatus(KILLED_WHILE_LOADING_MESSAGE)
        # A crash is an error for the user only if it fails a request.
        exit_status = exit_status or UnloadedStatus()
        if isinstance(exit_status, FailedStatus) and self.state is EngineState.LOAD_FAILED:
            self._backoff.record_failure(MAX_DELAY_SECONDS if exit_status.is_transient else MAX_RELOAD_DELAY_SECONDS)
        self._set_status(exit_status)
        self._broadcast_to_requests(exit_status)

    def _apply_event(self, event: EngineEvent) -> None:
        self.state = get_next_state(self.state, event)
        logger.debug("The engine is %s after %s", self.state.name, event.name)

    def _set_status(self, status: EngineStatus) -> None:
        self._status = status
        if isinstance(status, LoadingStatus):
            self._loading_finished.clear()
        else:
            self._loading_finished.set()
        if isinstance(status, ReadyStatus):
            self._apply_event(EngineEvent.LOAD_SUCCEEDED)
            self._backoff.reset()
        if self.state is not EngineState.CLOSED:
            self._on_status(status)

    def _send_message(self, message: ClientMessage) -> None:
        if self._connection:
            with suppress(OSError):  # The daemon has exited. The reader thread handles that.
                self._connection.send_bytes(json.encode(message))


def _describe_hang(timeout_seconds: int) -> str:
    return f"The engine did not respond for {timeout_seconds} s, and was killed."
