"""Removes alternatives that the user could not tell apart."""

from fim_lsp.completion.cache import CompletionCandidate
from fim_lsp.completion.postprocess.replace_range import InlineCompletion, postprocess_completion
from fim_lsp.completion.window.prompt_window import PromptWindow


def postprocess_and_deduplicate(window: PromptWindow, candidates: list[CompletionCandidate]) -> list[InlineCompletion]:
    """Postprocess `candidates`. Of those whose first lines differ only in whitespace, keep the first."""
    completions_by_first_line: dict[str, InlineCompletion] = {}
    for candidate in candidates:
        completion = postprocess_completion(window, candidate)
        if completion is not None:
            first_line = completion.text.strip().partition("\n")[0]
            completions_by_first_line.setdefault("".join(first_line.split()), completion)
    return list(completions_by_first_line.values())
