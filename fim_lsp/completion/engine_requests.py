"""Builds the engine request for a completion: its prompts, token limit and probability thresholds."""

from fim_lsp.completion.context import Trigger
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import GenerationRequest, Priority
from fim_lsp.retrieval.retriever import RetrievedContext

# Token limits of automatic requests.
LINE_MAX_TOKENS = 24
BLOCK_MAX_TOKENS = 64
# Multiplies `min_probability`. Decoding continues below that setting, since calibration may raise the estimate.
OUTPUT_THRESHOLD_FACTOR = 0.6
# Multiplies `min_probability`. An uncertain word can get the confident words before it rejected, and it is suggested
# anyway after they are accepted.
WORD_THRESHOLD_FACTOR = 1.25
# The weight of tokens that change the indentation of a blank line, which is only the editor's auto-indent.
INDENT_MISMATCH_WEIGHT = 0.2


def build_engine_request(
    prompt_builder: PromptBuilder,
    settings: Settings,
    windows_with_contexts: list[tuple[PromptWindow, RetrievedContext]],
    trigger: Trigger,
) -> GenerationRequest:
    """The first item of `windows_with_contexts` gives the full prompt, and the others give the fallback prompts."""
    window, context = windows_with_contexts[0]
    prompt, forced_prefix = prompt_builder.build_prompt(window.redacted, context)
    fallback_prompts = []
    for fallback_window, fallback_context in windows_with_contexts[1:]:
        fallback_prompt, fallback_forced_prefix = prompt_builder.build_prompt(
            fallback_window.redacted, fallback_context
        )
        if fallback_forced_prefix == forced_prefix:
            fallback_prompts.append(fallback_prompt)

    if trigger is Trigger.INVOKED:
        min_probability = 0.0
        single_line = window.is_in_single_line_literal
        max_tokens = settings.max_tokens
    else:
        min_probability = settings.min_probability
        single_line = not (settings.blocks and window.allows_multiline)
        max_tokens = min(settings.max_tokens, LINE_MAX_TOKENS if single_line else BLOCK_MAX_TOKENS)

    is_blank_line = not (window.line_prefix + window.auto_closed_characters + window.line_suffix).strip()
    return GenerationRequest(
        prompt,
        forced_prefix,
        prefix_mismatch_weight=INDENT_MISMATCH_WEIGHT if is_blank_line else 0.0,
        min_probability=OUTPUT_THRESHOLD_FACTOR * min_probability,
        min_word_probability=WORD_THRESHOLD_FACTOR * min_probability,
        max_tokens=max_tokens,
        single_line=single_line,
        stop_strings=prompt_builder.template.stop,
        fallback_prompts=tuple(fallback_prompts),
        priority=Priority.PREFETCH if trigger is Trigger.PREFETCH else Priority.INTERACTIVE,
    )
