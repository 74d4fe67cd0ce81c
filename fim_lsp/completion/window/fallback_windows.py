"""Windows for fallback prompts, which the engine uses until it has prefilled the full prompt."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.completion.window.selector import WindowSelector
from fim_lsp.config.settings import Settings
from fim_lsp.privacy.redaction import get_redacted_lines
from fim_lsp.prompt.token_budget import estimate_token_count, truncate_to_whole_lines
from fim_lsp.retrieval.retriever import are_snippets_current
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.syntax.languages import Language
from fim_lsp.syntax.tree import SyntaxTree

MAX_RECENT_WINDOWS = 6
# The token budgets of the small fallback window.
SMALL_PREFIX_TOKENS = 224
SMALL_SUFFIX_TOKENS = 192
SMALL_CONTEXT_TOKENS = 256
# A recent window is reused only if at most this many characters were typed since it was last used.
MAX_NEW_CHARACTERS = 1000


class FallbackWindowSelector:
    def __init__(self, language: Language, settings: Settings, tree: SyntaxTree) -> None:
        small_window_settings = msgspec.structs.replace(
            settings,
            prefix_tokens=min(settings.prefix_tokens, SMALL_PREFIX_TOKENS),
            suffix_tokens=min(settings.suffix_tokens, SMALL_SUFFIX_TOKENS),
        )
        self._small_window_selector = WindowSelector(language, small_window_settings, tree)
        # Newest first.
        self._recent_windows: deque[PromptWindow] = deque(maxlen=MAX_RECENT_WINDOWS)

    def record_window(self, window: PromptWindow) -> None:
        """Record that `window` is being sent to the engine, so it is likely to be in the prefix cache later."""
        if self._recent_windows and _have_same_bounds(self._recent_windows[0], window):
            self._recent_windows.popleft()
        self._recent_windows.appendleft(window)

    def select_windows(self, full_window: PromptWindow, text_before: str, text_after: str) -> list[PromptWindow]:
        """Return the recent windows that are still valid at the cursor, then a small one that is fast to prefill."""
        windows = []
        for recent_window in self._recent_windows:
            if _have_same_bounds(recent_window, full_window):
                continue
            extended_window = _extend_window_to_cursor(recent_window, full_window, text_before, text_after)
            if extended_window is not None:
                windows.append(extended_window)
        small_window = self._small_window_selector.select_window(text_before, text_after)
        # The small window's context is a prefix of the full window's, so one prefill of it serves both.
        snippets = tuple(_truncate_snippets(SMALL_CONTEXT_TOKENS, full_window.snippets))
        windows.append(replace(small_window, snippets=snippets))
        return windows


def _truncate_snippets(token_budget: int, snippets: tuple[Snippet, ...]) -> Iterator[Snippet]:
    """Yield the leading `snippets` that fit in `token_budget`. The last one may be truncated to whole lines."""
    for snippet in snippets:
        text = truncate_to_whole_lines(token_budget, snippet.text)
        yield Snippet(snippet.path, text, get_redacted_lines(snippet.prompt_text, range(text.count("\n"))))
        if text != snippet.text:
            return
        token_budget -= estimate_token_count(text)


def _have_same_bounds(first: PromptWindow, second: PromptWindow) -> bool:
    same_start = first.lines_above.startswith(second.lines_above) or second.lines_above.startswith(first.lines_above)
    return same_start and first.snippets == second.snippets and first.suffix == second.suffix


def _extend_window_to_cursor(
    recent_window: PromptWindow, full_window: PromptWindow, text_before: str, text_after: str
) -> PromptWindow | None:
    """Extend the prefix of `recent_window` to the cursor. Return None if any of its text has changed."""
    lines_above = recent_window.lines_above.removeprefix(recent_window.header)
    search_start = max(0, len(text_before) - len(lines_above) - MAX_NEW_CHARACTERS)
    prefix_start = text_before.rfind(lines_above, search_start)
    if not lines_above.strip() or prefix_start < 0:
        return None

    reached_document_end = recent_window.suffix == recent_window.document_suffix
    if reached_document_end:
        is_suffix_current = full_window.document_suffix == recent_window.suffix
    else:
        is_suffix_current = full_window.document_suffix.startswith(recent_window.suffix)
    if not is_suffix_current:
        return None
    if not are_snippets_current(recent_window.snippets, text_before, text_after):
        return None
    if not all(line in text_before for line in recent_window.header.split("\n")):
        return None
    return replace(
        recent_window,
        prefix=recent_window.header + text_before[prefix_start:],
        auto_closed_characters=full_window.auto_closed_characters,
        document_suffix=full_window.document_suffix,
    )
