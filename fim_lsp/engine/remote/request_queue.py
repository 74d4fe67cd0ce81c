"""Orders the fetches of concurrent requests, since a ChunkedCompletionStream runs one chunk at a time."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from fim_lsp.engine.protocol import Priority


class RequestKey(NamedTuple):
    """Tuple order is the scheduling order: by priority, then the oldest first."""

    priority: Priority
    request_id: int


class RequestQueue:
    def __init__(self) -> None:
        # The request whose fetch is running or ran last.
        self.latest_key: RequestKey | None = None
        self._latest_task: asyncio.Task[None] | None = None
        # A request is listed only during a fetch, so a stream that its caller does not read blocks no other.
        self._pending_keys: set[RequestKey] = set()
        self._changed = asyncio.Event()

    async def run_fetch(self, key: RequestKey, fetch: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `fetch` once `key` is first. A higher priority cancels it, and it then runs again later."""
        self._pending_keys.add(key)
        if self._latest_task and self.latest_key and key.priority < self.latest_key.priority:
            self._latest_task.cancel()
        try:
            while True:
                while min(self._pending_keys) != key or (self._latest_task and not self._latest_task.done()):
                    self._changed.clear()
                    await self._changed.wait()
                task = asyncio.create_task(fetch())
                task.add_done_callback(lambda _: self._changed.set())
                self.latest_key = key
                self._latest_task = task
                try:
                    await asyncio.wait([task])
                finally:
                    task.cancel()
                if not task.cancelled():
                    return task.result()
        finally:
            self._pending_keys.remove(key)
            self._changed.set()
