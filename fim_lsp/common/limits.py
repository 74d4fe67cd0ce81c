"""The size limit for one LSP message, and for a file that is passed to a command."""

MAX_TEXT_BYTES = 32_000_000
TOO_LARGE_MESSAGE = f"is over the limit of {MAX_TEXT_BYTES // 10**6} MB"
