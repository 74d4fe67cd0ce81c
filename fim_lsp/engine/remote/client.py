"""The Engine for the server at `engine.url`.

Concurrent requests run in turn, by priority.

It has a circuit breaker: after a failure, requests fail immediately until an exponential backoff has elapsed.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from itertools import count
from typing import cast

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backoff import Backoff
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.decoding.interface import EngineOutputStream
from fim_lsp.engine.decoding.next_characters import predict_next_characters
from fim_lsp.engine.protocol import (
    CharacterProbability,
    ContinuationScore,
    EngineConfig,
    EngineOutput,
    EngineStatus,
    FailedStatus,
    FinishEvent,
    FinishReason,
    GenerationRequest,
    NextCharactersRequest,
    ReadyStatus,
    RemoteConfig,
    ScoreRequest,
    TextDelta,
)
from fim_lsp.engine.remote.api import RemoteApi
from fim_lsp.engine.remote.chunked_stream import ChunkedCompletionStream
from fim_lsp.engine.remote.connection import HttpConnection
from fim_lsp.engine.remote.identify import identify_model
from fim_lsp.engine.remote.llama_cpp import LlamaCppApi
from fim_lsp.engine.remote.logprobs_provider import RemoteLogprobsProvider
from fim_lsp.engine.remote.ollama import OllamaApi
from fim_lsp.engine.remote.openai_completions import SglangApi, VllmApi
from fim_lsp.engine.remote.request_queue import RequestKey, RequestQueue
from fim_lsp.engine.state import EngineEvent, EngineState, get_next_state
from fim_lsp.models.progress import LoadingStatus

API_CLASS_BY_KIND: dict[str, Callable[[HttpConnection], RemoteApi]] = {
    "vllm": VllmApi,
    "sglang": SglangApi,
    "llama.cpp": LlamaCppApi,
    "ollama": OllamaApi,
}


class RemoteEngine:
    def __init__(
        self, config: EngineConfig, remote_config: RemoteConfig, on_status: Callable[[EngineStatus], None]
    ) -> None:
        self._config = config
        self._remote_config = remote_config
        self._on_status = on_status
        self._status: EngineStatus | None = None
        self._connection: HttpConnection | None = None
        self._stream: ChunkedCompletionStream | None = None
        self._request_ids = count(1)
        self._request_queue = RequestQueue()
        self._backoff = Backoff()
        self._last_used_at = time.monotonic()
        self.state = EngineState.LOADING
        self._set_status(LoadingStatus(f"Connecting to {remote_config.kind}"))
        self._connect_task = asyncio.create_task(self._connect_to_server())

    async def wait_until_ready(self) -> ReadyStatus:
        _, ready_status = await self._ensure_connected()
        return ready_status

    def generate(self, request: GenerationRequest) -> AsyncGenerator[TextDelta | FinishEvent, None]:
        return cast(AsyncGenerator[TextDelta | FinishEvent, None], self._stream_outputs(request))

    async def predict_next_characters(self, request: NextCharactersRequest) -> list[CharacterProbability]:
        return [output async for output in self._stream_outputs(request) if isinstance(output, CharacterProbability)]

    async def _stream_outputs(
        self, request: GenerationRequest | NextCharactersRequest
    ) -> AsyncGenerator[EngineOutput, None]:
        stream, ready_status = await self._ensure_connected()
        key = RequestKey(request.priority, next(self._request_ids))
        outputs: EngineOutputStream
        if isinstance(request, GenerationRequest):
            provider = RemoteLogprobsProvider(stream, request.max_tokens)
            outputs = generate_greedy(provider, stream.model.tokenizer, request)
        else:
            provider = RemoteLogprobsProvider(stream, max_tokens=1)
            outputs = predict_next_characters(provider, stream.model.tokenizer, request)

        async def fetch_token() -> None:
            # Nothing is sent after `close`, or after another request has failed.
            if self._stream is stream:
                await provider.fetch_pending_token()

        # Any output counts as a success, because the caller may close this generator before the FinishEvent.
        has_succeeded = False
        try:
            for output in outputs:
                if isinstance(output, EngineOutput):
                    has_succeeded = True
                    yield output
                    continue
                await self._request_queue.run_fetch(key, fetch_token)
                if self._stream is not stream:
                    yield FinishEvent(FinishReason.ABORT)
                    return
        except asyncio.CancelledError:
            if self._request_queue.latest_key == key:
                stream.cancel()
            raise
        except UserError as error:
            has_succeeded = False
            stream.cancel()
            self._record_failure(error)
            raise
        finally:
            if has_succeeded and self._backoff.delay_seconds and self._stream is stream:
                self._backoff.reset()
                self._apply_event(EngineEvent.REQUEST_SUCCEEDED)
                self._set_status(ready_status)

    async def score_continuations(self, request: ScoreRequest) -> list[ContinuationScore]:
        """Not supported: no server returns what `logit_features` needs."""
        return []

    async def close(self, *, keep_alive: bool = False) -> None:
        self._apply_event(EngineEvent.CLOSE)
        self._connect_task.cancel()
        if self._stream:
            self._stream.cancel()
            self._stream = None
        if self._connection:
            await self._connection.close()

    async def _ensure_connected(self) -> tuple[ChunkedCompletionStream, ReadyStatus]:
        if isinstance(self._status, FailedStatus) and self._backoff.is_waiting:
            raise UserError(self._status.message)
        now = time.monotonic()
        # After `idle_seconds`, the server may have another model, or need time to load this one again.
        is_stale = now - self._last_used_at > self._config.idle_seconds
        self._last_used_at = now
        if self._connect_task.done() and (is_stale or not self._stream):
            if is_stale:
                self._apply_event(EngineEvent.IDLE_TIMEOUT)
            self._connect_task = asyncio.create_task(self._connect_to_server())
        result = await asyncio.shield(self._connect_task)
        if isinstance(result, FailedStatus):
            raise UserError(result.message)
        return result

    async def _connect_to_server(self) -> tuple[ChunkedCompletionStream, ReadyStatus] | FailedStatus:
        loop = asyncio.get_running_loop()

        def report_progress(status: LoadingStatus) -> None:
            # Only real progress replaces a failure. Otherwise each retry of a download would show its error again.
            if status.percent is not None or not isinstance(self._status, FailedStatus):
                loop.call_soon_threadsafe(self._set_status, status)

        try:
            if self._connection is None:
                self._connection = HttpConnection(self._remote_config.url, self._remote_config.timeout_seconds)
            api = API_CLASS_BY_KIND[self._remote_config.kind](self._connection)
            model, ready_status = await identify_model(api, self._config, self._remote_config, report_progress)
        except UserError as error:
            return self._record_failure(error)
        self._stream = ChunkedCompletionStream(api, model)
        self._apply_event(EngineEvent.LOAD_SUCCEEDED)
        # A server that failed a request is not reported as ready until it has answered one.
        if self.state is EngineState.READY or isinstance(self._status, LoadingStatus):
            self._set_status(ready_status)
        return self._stream, ready_status

    def _record_failure(self, error: UserError) -> FailedStatus:
        self._stream = None
        self._apply_event(EngineEvent.FAILURE)
        self._backoff.record_failure()
        status = FailedStatus(str(error))
        self._set_status(status)
        return status

    def _apply_event(self, event: EngineEvent) -> None:
        self.state = get_next_state(self.state, event)

    def _set_status(self, status: EngineStatus) -> None:
        if status != self._status and self.state is not EngineState.CLOSED:
            self._status = status
            self._on_status(status)
