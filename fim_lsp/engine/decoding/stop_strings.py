"""Ends a stream at a stop string that the model generates as ordinary tokens."""

from msgspec.structs import replace

from fim_lsp.engine.decoding.interface import GenerationStream
from fim_lsp.engine.protocol import FinishEvent, FinishReason, TextDelta


def truncate_at_stop_strings(
    outputs: GenerationStream, stop_strings: list[str], forced_prefix: str
) -> GenerationStream:
    """Forward `outputs` up to the first stop string.

    Text that may be the start of a stop string is buffered. A stop string cannot start inside `forced_prefix`.
    """
    text = ""
    emitted_length = 0
    probability = 1.0
    for output in outputs:
        if not isinstance(output, TextDelta | FinishEvent):
            yield output
        elif isinstance(output, TextDelta):
            text += output.text
            probability = output.probability
            prefix_length = len(forced_prefix) if text.startswith(forced_prefix) else 0
            search_start = max(emitted_length, prefix_length)
            stop_offset = _find_stop_string(text, stop_strings, search_start)
            if stop_offset is not None:
                yield replace(output, text=text[emitted_length:stop_offset])
                yield FinishEvent(FinishReason.STOP)
                return
            end_offset = _find_partial_stop_string(text, stop_strings, search_start)
            yield replace(output, text=text[emitted_length:end_offset])
            emitted_length = end_offset
        elif emitted_length < len(text) and output.reason is FinishReason.STOP:
            yield TextDelta(text[emitted_length:], probability)
            yield output
        else:
            yield FinishEvent(output.reason, text[emitted_length:] + output.next_text)


def _find_stop_string(text: str, stop_strings: list[str], search_start: int) -> int | None:
    """Return the offset of the first stop string in `text` from `search_start`, or None."""
    offsets = (text.find(stop, search_start) for stop in stop_strings)
    return min((offset for offset in offsets if offset >= 0), default=None)


def _find_partial_stop_string(text: str, stop_strings: list[str], search_start: int) -> int:
    """Return the first offset from which the rest of `text` is a prefix of a stop string, or else `len(text)`."""
    for offset in range(search_start, len(text)):
        if any(stop.startswith(text[offset:]) for stop in stop_strings):
            return offset
    return len(text)
