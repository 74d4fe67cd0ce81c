"""The environment variables that huggingface_hub reads once, when it is imported."""

import os
from contextlib import suppress

TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
# The HTTP client passes the timeout to epoll, which overflows at 2**31 ms (25 days).
MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def configure_hub_environment() -> None:
    """Disable telemetry unless the user set it, and clamp the timeouts to MAX_TIMEOUT_SECONDS."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for name in TIMEOUT_VARIABLES:
        with suppress(KeyError, ValueError):
            os.environ[name] = str(min(int(os.environ[name]), MAX_TIMEOUT_SECONDS))
