"""Detects a hung daemon by the absence of messages from it."""

from multiprocessing.connection import Connection

HANG_TIMEOUT_SECONDS = 10
# An import from a slow disk can hold the GIL, and so delay the heartbeat.
LOADING_HANG_TIMEOUT_SECONDS = 60


def get_hang_timeout(*, is_loading: bool) -> int:
    return LOADING_HANG_TIMEOUT_SECONDS if is_loading else HANG_TIMEOUT_SECONDS


def wait_for_message(connection: Connection, timeout_seconds: int) -> bool:
    """Return False on a timeout. It counts one-second polls, so a suspension of this process counts as one second."""
    return any(connection.poll(1) for _ in range(timeout_seconds))
