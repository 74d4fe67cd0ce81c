"""User-facing errors and their messages."""

import traceback
from collections.abc import Iterator

OUT_OF_MEMORY_MESSAGE = (
    "The process is out of memory. Close other programs, raise its memory limit, or set a smaller `model`."
)
# ENOMEM and torch's allocators; then a thread's stack and a shared library under an address space limit.
OUT_OF_MEMORY_PHRASES = ("allocate memory", "out of memory", "can't start new thread", "failed to map segment")


class UserError(Exception):
    """An error that the user can fix. The message names the cause and contains none of the user's code."""


class DownloadError(UserError):
    """A download failed. A later attempt may succeed with the same settings."""


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then each exception that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError) or any(phrase in str(cause).lower() for phrase in OUT_OF_MEMORY_PHRASES)
        for cause in iterate_causes(error)
    )


def describe_internal_error(error: BaseException) -> str:
    """Return the type and source location of `error`. Its message is omitted, since it may quote the user's text."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    location = ""
    frames = traceback.extract_tb(error.__traceback__)
    if frames:
        frame = frames[-1]
        location = f" in {frame.name} ({frame.filename}:{frame.lineno})"
    return f"internal error: {type(error).__name__}{location}"
