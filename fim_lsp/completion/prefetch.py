"""Low-priority speculative requests. One keystroke causes at most five short completions and one full prefill."""

import asyncio
import re
import time
from functools import lru_cache

import psutil

from fim_lsp.common.task_scope import TaskScope
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.syntax.lines import get_indentation
from fim_lsp.syntax.literals import CLOSING_BRACKETS

BATTERY_CHECK_INTERVAL_SECONDS = 30
MAX_PREFETCHED_KEYSTROKES = 3
MIN_KEYSTROKE_PROBABILITY = 0.04
# How much text before the cursor is searched for the file's indentation unit.
INDENT_SEARCH_CHARACTERS = 4000
_BLOCK_OPENER_PATTERN = re.compile(r"([:{(\[]|\b(then|do))\s*$")


def is_prefetch_allowed(work_ahead_setting: str) -> bool:
    if work_ahead_setting == "plugged-in":
        return not _is_on_battery(time.monotonic() // BATTERY_CHECK_INTERVAL_SECONDS)
    return work_ahead_setting == "always"


async def prefetch_at_cursor(pipeline: CompletionPipeline, context: CompletionContext) -> None:
    """Prefetch completions after a cursor move.

    Directly before a word there are no automatic completions, so the end of the line is prefetched instead: the user
    is most likely to type there.
    """
    line_suffix = context.text_after.partition("\n")[0]
    skipped_text = line_suffix if re.match(r"\s?\w", line_suffix) else ""
    context = _create_context(context.text_before + skipped_text, context.text_after[len(skipped_text) :])

    # The first pass may use a fallback prompt, to be ready for an early keystroke. It prefills the full prompt.
    result = await pipeline.complete(context)
    await prefetch_after_completion(pipeline, context, result.completion)

    # The second pass replaces those results with results from the full prompt.
    pipeline.clear_cache()
    result = await pipeline.complete(context)
    await prefetch_after_completion(pipeline, context, result.completion)


async def prefetch_after_completion(
    pipeline: CompletionPipeline, context: CompletionContext, shown_completion: InlineCompletion | None
) -> None:
    """Prefetch the completions that follow an accept of `shown_completion` and the likeliest other keystrokes.

    They run concurrently, so that the engine batches them. Then the full prompt is prefilled, since the engine may
    have used fallback prompts so far.
    """
    context = _create_context(context.text_before, context.text_after)
    async with TaskScope() as scope:
        await asyncio.gather(
            scope.start_task(_prefetch_after_accept(pipeline, context, shown_completion)),
            scope.start_task(_prefetch_keystrokes(pipeline, context, shown_completion)),
        )
    await pipeline.prefill_full_prompt(context)


def _create_context(text_before: str, text_after: str) -> CompletionContext:
    return CompletionContext(text_before, text_after, Trigger.PREFETCH)


async def _prefetch_keystrokes(
    pipeline: CompletionPipeline, context: CompletionContext, shown_completion: InlineCompletion | None
) -> None:
    keystrokes = await pipeline.predict_next_keystrokes(context)
    if shown_completion:
        # The cache already serves a keystroke that types through the shown completion.
        keystrokes = [
            keystroke for keystroke in keystrokes if not shown_completion.text.startswith(keystroke.character)
        ]
    contexts = [
        _apply_keystroke(context, keystroke.character)
        for keystroke in keystrokes[:MAX_PREFETCHED_KEYSTROKES]
        if keystroke.probability >= MIN_KEYSTROKE_PROBABILITY
    ]
    async with TaskScope() as scope:
        await asyncio.gather(*(scope.start_task(pipeline.complete(next_context)) for next_context in contexts))


def _apply_keystroke(context: CompletionContext, character: str) -> CompletionContext:
    # An editor types over an auto-closed bracket.
    text_after = context.text_after.removeprefix(character) if character in CLOSING_BRACKETS else context.text_after
    return _create_context(context.text_before + character, text_after)


async def _prefetch_after_accept(
    pipeline: CompletionPipeline, context: CompletionContext, shown_completion: InlineCompletion | None
) -> None:
    """Prefetch the rest of the line after `shown_completion`, or the next line if this one is complete."""
    if shown_completion:
        context = _create_context(*shown_completion.apply_to_text(context.text_before, context.text_after))
        result = await pipeline.complete(context)
        if result.completions:
            return
    line_prefix = context.text_before.rpartition("\n")[2]
    is_at_line_end = context.text_after[:1] in ("", "\n")
    if line_prefix.strip() and is_at_line_end and pipeline.is_line_complete(context):
        indentation = _predict_next_line_indentation(context.text_before, line_prefix)
        await pipeline.complete(_create_context(context.text_before + "\n" + indentation, context.text_after))


def _predict_next_line_indentation(text_before: str, line: str) -> str:
    """Return the indentation that an editor inserts when the user presses Enter at the end of `line`."""
    indentation = get_indentation(line)
    if not _BLOCK_OPENER_PATTERN.search(line):
        return indentation
    observed_indentations = re.findall(r"\n(\t| {2,})(?=\S)", text_before[-INDENT_SEARCH_CHARACTERS:])
    default_unit = "\t" if "\t" in indentation else "    "
    return indentation + min([*observed_indentations, default_unit], key=len)


@lru_cache(1)
def _is_on_battery(interval_index: float) -> bool:
    """`interval_index` is only the cache key: the battery is queried once for each value."""
    try:
        battery = psutil.sensors_battery()
    except (OSError, AttributeError):  # a container may hide the power supply, and some platforms lack this function
        return False
    return battery is not None and battery.power_plugged is False
