"""Exponential backoff between attempts to start or reach an engine."""

import time

INITIAL_DELAY_SECONDS = 1.0
MAX_DELAY_SECONDS = 30.0


class Backoff:
    def __init__(self) -> None:
        # 0 until the first failure.
        self.delay_seconds = 0.0
        self._retry_at = 0.0

    @property
    def is_waiting(self) -> bool:
        return time.monotonic() < self._retry_at

    def record_failure(self, max_delay_seconds: float = MAX_DELAY_SECONDS) -> None:
        """Double the delay, up to `max_delay_seconds`, and start waiting."""
        next_delay_seconds = 2 * self.delay_seconds if self.delay_seconds else INITIAL_DELAY_SECONDS
        self.delay_seconds = min(max_delay_seconds, next_delay_seconds)
        self._retry_at = time.monotonic() + self.delay_seconds

    def reset(self) -> None:
        self.delay_seconds = 0.0
        self._retry_at = 0.0
