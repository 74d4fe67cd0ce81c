import time

POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, timeout_seconds=90, interval_seconds=POLL_INTERVAL_SECONDS):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after timeout_seconds={timeout_seconds}"
        time.sleep(interval_seconds)
    return result
