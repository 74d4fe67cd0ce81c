"""Assembles a FIM prompt in one of the segment orders.

An order splits the prefix in two. The first part follows the prefix sentinel and does not change while the user types.
The second part follows the middle sentinel, where the model continues it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fim_lsp.models.special_tokens import Prompt, SpecialToken
from fim_lsp.privacy.redaction import RedactedText
from fim_lsp.prompt.templates import PLACEHOLDER_PATTERN, FimOrder, FimTemplate, SegmentPattern

_Segment = str | SpecialToken


@dataclass(frozen=True)
class PromptParts:
    prefix: RedactedText
    suffix: RedactedText
    # The offset of a line start in `prefix`. The anchored and suffix-first orders split the prefix there.
    anchor: int
    # The retrieved context: pairs of a repository-relative path and lines of that file.
    context_files: Sequence[tuple[str, RedactedText]] = ()
    repository: str = ""
    path: str = ""


def assemble_prompt(template: FimTemplate, order: FimOrder, parts: PromptParts) -> tuple[Prompt, str]:
    """Return the prompt, and the forced prefix that the output must start with.

    The forced prefix is the cursor's line. The engine applies token healing to it, and the prompt itself stays the
    same between keystrokes. It is empty only in PSM, where each keystroke makes the engine prefill the suffix again.
    """
    if order == "psm":
        split_offset = len(parts.prefix)
    elif order == "spm":
        split_offset = 0
    else:
        split_offset = parts.anchor
    forced_prefix_start = max(split_offset, parts.prefix.rfind("\n") + 1)
    prefix_text = parts.prefix[:split_offset]
    middle_text = parts.prefix[split_offset:forced_prefix_start]
    forced_prefix = parts.prefix[forced_prefix_start:]

    context_segments = list(_iterate_context_segments(template, parts))
    leading_space = " " if template.space_before_prefix else ""
    path_line = f"{parts.path}\n" if context_segments and template.path_in_prefix else ""
    # These go where the document's text starts, which in SPM is after the middle sentinel.
    if order == "spm":
        middle_text = leading_space + path_line + middle_text
    else:
        prefix_text = path_line + prefix_text

    # Context with special tokens precedes the FIM sentinels. Plain-text context is a part of the prefix.
    leading_context: list[_Segment] = []
    prefix_content: list[_Segment] = [prefix_text]
    if template.file_special_tokens:
        leading_context = context_segments
    else:
        prefix_content = context_segments + prefix_content
    first_content = prefix_content[0]
    if isinstance(first_content, str) and (first_content or order != "spm"):
        prefix_content[0] = leading_space + first_content

    prefix_segments: list[_Segment] = [SpecialToken(template.prefix), *prefix_content]
    suffix_segments: list[_Segment] = [SpecialToken(template.suffix), parts.suffix]
    fim_segments = suffix_segments + prefix_segments if order == "suffix-first" else prefix_segments + suffix_segments
    segments = (
        SpecialToken(template.start),
        *leading_context,
        *fim_segments,
        SpecialToken(template.middle),
        middle_text,
    )
    prompt = tuple(segment for segment in segments if segment not in ("", SpecialToken("")))
    return prompt, forced_prefix


def render_prompt(prompt: Prompt, forced_prefix: str) -> str:
    """Return `prompt` and `forced_prefix` as one string, with each special token written as its name."""
    return "".join(segment.name if isinstance(segment, SpecialToken) else segment for segment in prompt) + forced_prefix


def _iterate_context_segments(template: FimTemplate, parts: PromptParts) -> Iterator[_Segment]:
    if not parts.context_files:
        return
    yield from _expand_pattern(template.repository, parts.repository, parts.path)
    for path, text in parts.context_files:
        yield from _expand_pattern(template.file, parts.repository, path, text)
    yield from _expand_pattern(template.this_file, parts.repository, parts.path)


def _expand_pattern(pattern: SegmentPattern, repository: str, path: str, text: str = "") -> Iterator[_Segment]:
    """Yield each item of `pattern` with its placeholders substituted, or as a special token if it has none."""
    values = {"repository": repository, "path": path, "text": text}
    for item in pattern:
        expanded_text, substitution_count = PLACEHOLDER_PATTERN.subn(lambda match: values[match[1]], item)
        yield expanded_text if substitution_count else SpecialToken(item)
