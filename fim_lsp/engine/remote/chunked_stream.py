"""Generates through a series of short streamed requests, called chunks, and caches the tokens that they return.

Cancelling a long request once the completion is done would close the HTTP connection. A short one ends by itself.
"""

import asyncio
import math
from contextlib import aclosing

from fim_lsp.common.bounded_cache import BoundedCache
from fim_lsp.engine.remote.api import RemoteApi, RemoteModel, RemoteRequest, RemoteToken

MAX_CACHED_TOKENS = 256


class _Chunk:
    """The state of one streamed request."""

    def __init__(self, request: RemoteRequest) -> None:
        self.request = request
        self.task: asyncio.Task[None] | None = None
        # The sequence that the next streamed token follows. Empty once no more tokens are expected.
        self.context_tokens = request.prompt_tokens
        self.next_result: asyncio.Future[RemoteToken | Exception | None] = asyncio.Future()

    def will_answer(self, request: RemoteRequest) -> bool:
        """Whether the next streamed token is the first one that `request` asks for."""
        return (
            self.context_tokens == request.prompt_tokens and self.request.allowed_token_ids == request.allowed_token_ids
        )

    def publish_result(self, result: RemoteToken | None, context_tokens: tuple[int, ...] = ()) -> None:
        """Resolve `next_result`, and replace it with a future for the token after `context_tokens`."""
        self.next_result.set_result(result)
        self.next_result = asyncio.Future()
        self.context_tokens = context_tokens

    def publish_error(self, error: Exception) -> None:
        """Resolve `next_result` and keep it, since the request may not be waiting for this token yet."""
        if not self.next_result.done():
            self.next_result.set_result(error)


class ChunkedCompletionStream:
    def __init__(self, api: RemoteApi, model: RemoteModel) -> None:
        self.api = api
        self.model = model
        # An id outside the vocabulary, which represents the end of the output.
        self.end_token_id = len(model.tokenizer)
        # Keyed by the preceding sequence. Later keystrokes in a word and prefetch requests need the same entries.
        self.token_cache = BoundedCache[tuple[int, ...], RemoteToken](MAX_CACHED_TOKENS)
        self._latest_chunk: _Chunk | None = None
        # The event loop keeps only weak references to tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    async def fetch_next_token(self, request: RemoteRequest) -> RemoteToken | None:
        """Return the token after `request.prompt_tokens`, or None if the server returned none.

        The token comes from the running chunk if that is at this position. Otherwise `request` starts a new chunk.
        """
        # The token may have arrived while `request` was queued.
        if not request.allowed_token_ids and (token := self.token_cache.get(request.prompt_tokens)):
            return token
        chunk = self._latest_chunk
        if chunk is None or not chunk.will_answer(request):
            self.cancel()
            chunk = _Chunk(request)
            self._latest_chunk = chunk
            chunk.task = asyncio.create_task(self._stream_chunk(chunk))
            self._tasks.add(chunk.task)
            chunk.task.add_done_callback(self._tasks.discard)
        async with self.api.connection.enforce_timeout():
            result = await asyncio.shield(chunk.next_result)
        if isinstance(result, Exception):
            raise result
        return result

    def cancel(self) -> None:
        """Cancel the running chunk. One that has delivered all its tokens is left to finish."""
        chunk = self._latest_chunk
        self._latest_chunk = None
        if chunk and chunk.task and chunk.context_tokens and not chunk.next_result.done():
            chunk.task.cancel()
            chunk.publish_result(None)

    async def _stream_chunk(self, chunk: _Chunk) -> None:
        connection = self.api.connection
        has_last_event = False
        try:
            body = self.api.build_request_body(self.model, chunk.request)
            raw_events = connection.stream_events(self.api.completion_route, body)
            async with aclosing(raw_events):
                async for raw_event in raw_events:
                    with connection.translate_errors():
                        event = self.api.parse_event(self.model, raw_event)
                    for token in event.tokens:
                        self._handle_token(chunk, token)
                    if event.reached_stop_token:
                        self._handle_token(chunk, RemoteToken(self.end_token_id))
                    has_last_event |= event.is_last
            if chunk.context_tokens and not has_last_event:
                chunk.publish_error(connection.make_error("sent an incomplete response"))
            else:
                chunk.publish_result(None)
        except Exception as error:
            chunk.publish_error(error)

    def _handle_token(self, chunk: _Chunk, token: RemoteToken) -> None:
        context_tokens = chunk.context_tokens
        if not context_tokens:
            return
        # Ids past the vocabulary are padding rows of the output layer. They have no text, so they count as the end.
        top_logprobs = {
            min(token_id, self.end_token_id): logprob
            for token_id, logprob in token.top_logprobs.items()
            if math.isfinite(logprob)
        }
        token = RemoteToken(min(token.token_id, self.end_token_id), token.logprob, top_logprobs)
        if not chunk.request.allowed_token_ids:
            self.token_cache[context_tokens] = token

        generated_count = len(context_tokens) + 1 - len(chunk.request.prompt_tokens)
        if generated_count >= chunk.request.max_tokens or not self.model.tokenizer.get_token_bytes(token.token_id):
            chunk.publish_result(token)
        else:
            chunk.publish_result(token, (*context_tokens, token.token_id))
