"""The threads that share a step. Workers block between steps."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

# The step time over which CPU usage is measured before each resize decision.
SAMPLE_SECONDS = 0.08
# The delay after shrinking before the pool may grow again.
GROW_DELAY_SECONDS = 3
# A thread is removed when other processes take more than this many of the pool's cores.
MAX_CORE_SHORTFALL = 0.45

# Takes the thread's index.
ThreadFunction = Callable[[int], object]


class AdaptiveThreadPool:
    """Shrinks under CPU contention, because one descheduled thread stalls all the others."""

    def __init__(self, max_thread_count: int) -> None:
        self.active_thread_count = max_thread_count
        self._worker_queues = [SimpleQueue[ThreadFunction]() for _ in range(1, max_thread_count)]
        self._wall_seconds = 0.0
        self._cpu_seconds = 0.0
        self._next_grow_time = 0.0
        self._is_warmed_up = False
        for thread_index, queue in enumerate(self._worker_queues, 1):
            threading.Thread(target=_run_worker, args=[thread_index, queue], daemon=True).start()

    def run_step(self, function: ThreadFunction) -> None:
        """Call `function` on each active thread. The calling thread has index 0, and only its call is awaited."""
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        for queue in self._worker_queues[: self.active_thread_count - 1]:
            queue.put(function)
        function(0)
        # The first step is not measured, because it loads the compiled kernels on one core.
        if self._is_warmed_up:
            self._wall_seconds += time.perf_counter() - wall_start
            self._cpu_seconds += time.process_time() - cpu_start
        self._is_warmed_up = True
        if self._wall_seconds >= SAMPLE_SECONDS:
            self._resize_pool(used_core_count=self._cpu_seconds / self._wall_seconds)
            self._wall_seconds = 0.0
            self._cpu_seconds = 0.0

    def _resize_pool(self, used_core_count: float) -> None:
        if self.active_thread_count > 1 and used_core_count < self.active_thread_count - MAX_CORE_SHORTFALL:
            self.active_thread_count -= 1
            self._next_grow_time = time.perf_counter() + GROW_DELAY_SECONDS
        elif self.active_thread_count <= len(self._worker_queues) and time.perf_counter() >= self._next_grow_time:
            self.active_thread_count += 1


def _run_worker(thread_index: int, queue: SimpleQueue[ThreadFunction]) -> None:
    while True:
        queue.get()(thread_index)
