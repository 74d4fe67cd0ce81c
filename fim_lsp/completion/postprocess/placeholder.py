"""Keeps the redaction placeholder, which the model copies from its prompt, out of the document."""

import re
from os.path import commonprefix

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.privacy.redaction import REDACTION_PLACEHOLDER
from fim_lsp.retrieval.retriever import RetrievedContext

# The placeholder, a longer run of asterisks after a quote, or a partial placeholder that ends a truncated completion.
_PLACEHOLDER_PATTERN = re.compile(r"""(?<!\*)\*{3}(?!\*)|(?<=["'`])\*{4,}|(?<=["'`:=])\*{1,2}\Z""")
_FIRST_LINE_PATTERN = re.compile(r"\s*.*")


def has_placeholder(window: PromptWindow, context: RetrievedContext) -> bool:
    """Whether redaction changes `window`, or a file in `context` contains the placeholder."""
    is_redacted = (window.redacted.prefix, window.redacted.suffix) != (window.prefix, window.suffix)
    return is_redacted or any(REDACTION_PLACEHOLDER in text for _, text in context.files)


def truncate_at_placeholder(completion: CompletionCandidate, line_prefix: str) -> CompletionCandidate:
    """If `completion` has a placeholder after `line_prefix`, return the text before it, limited to the first line."""
    cursor_offset = len(commonprefix([line_prefix, completion.text]))
    for match in _PLACEHOLDER_PATTERN.finditer(completion.text):
        if match.end() > cursor_offset:
            truncated_text = completion.text[: max(cursor_offset, match.start())]
            return CompletionCandidate(_FIRST_LINE_PATTERN.findall(truncated_text)[0], is_complete=False)
    return completion
