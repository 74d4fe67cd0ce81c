"""Deduplication of warnings."""

from collections.abc import Callable


class WarningDeduplicator:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._reported_keys: set[str] = set()

    def warn_once(self, message: str, key: str | None = None) -> None:
        """Report `message`, unless a warning with the same `key` was reported. `key` defaults to `message`."""
        key = key or message
        if key not in self._reported_keys:
            self._reported_keys.add(key)
            self._warn(message)
