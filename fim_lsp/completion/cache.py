"""A cache of recent completions. It serves requests while the user types through a completion or deletes a typo."""

from collections import deque
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from fim_lsp.completion.window.prompt_window import PromptWindow

MAX_CACHE_ENTRIES = 32
NGRAM_LOOKUP_ENTRY_COUNT = 6


@dataclass(frozen=True)
class CompletionCandidate:
    """Model output after stop rules and truncation, before its replace range is computed."""

    # Starts at the beginning of the cursor's line.
    text: str
    # False if low confidence or the token limit truncated the text.
    is_complete: bool
    # The text is known to join the line suffix unchanged, so overlap removal is skipped.
    is_verbatim: bool = False


class _CacheEntry(NamedTuple):
    # The window that the completion was generated for.
    prefix: str
    suffix: str
    # The window's text from its start to the end of the completion.
    completed_prefix: str
    completion: CompletionCandidate


class CompletionCache:
    def __init__(self) -> None:
        # Newest first.
        self._entries: deque[_CacheEntry] = deque(maxlen=MAX_CACHE_ENTRIES)

    @property
    def recent_text(self) -> str:
        """The newest completions, in chronological order, as lookup text for n-gram speculative decoding."""
        newest_entries = list(islice(self._entries, NGRAM_LOOKUP_ENTRY_COUNT))
        return "\n".join(entry.completion.text for entry in reversed(newest_entries))

    def add_completion(self, window: PromptWindow, completion: CompletionCandidate) -> None:
        completed_prefix = window.lines_above + completion.text
        self._entries.appendleft(_CacheEntry(window.prefix, window.suffix, completed_prefix, completion))

    def find_completion(self, window: PromptWindow) -> CompletionCandidate | None:
        """Return the newest completion that was generated for `window`, or that the user has partly typed since."""
        for entry in self._entries:
            if entry.suffix != window.suffix:
                continue
            is_typed_through = window.prefix.startswith(entry.prefix) and entry.completed_prefix.startswith(
                window.prefix
            )
            # At the end of a truncated completion, the model may have more to generate.
            is_usable = len(entry.completed_prefix) > len(window.prefix) or entry.completion.is_complete
            if window.prefix == entry.prefix or (is_typed_through and is_usable):
                return replace(entry.completion, text=entry.completed_prefix[len(window.lines_above) :])
        return None
