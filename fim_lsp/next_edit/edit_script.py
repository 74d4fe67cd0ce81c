"""Edit scripts over numbered units, such as sentences.

`[0] #1 new text [2]` copies unit 0, replaces unit 1 and copies unit 2. A unit that the script omits is deleted.
"""

import re
from collections.abc import Sequence

# Maps the index of a unit to its new text, or to None to delete it. Other units are unchanged.
Revision = dict[int, str | None]

# Group 1 is the index of a copied unit, and group 2 the index of a replaced unit.
_MARKER = re.compile(r"(?<!\S)(?:\[([0-9]{1,4})\]|#([0-9]{1,4}))(?!\S)")


def format_numbered_units(units: Sequence[str]) -> str:
    return " ".join(f"[{index}] {unit}" for index, unit in enumerate(units))


def contains_marker(text: str) -> bool:
    return bool(_MARKER.search(text))


def format_edit_script(revision: Revision, unit_count: int) -> str:
    operations = []
    for index in range(unit_count):
        if index not in revision:
            operations.append(f"[{index}]")
        elif revision[index] is not None:
            operations.append(f"#{index} {revision[index]}")
    return " ".join(operations)


def parse_edit_script(script: str, unit_count: int, *, is_complete: bool) -> Revision:
    """Return the revision that `script` describes, or an empty one if it is malformed.

    It is also empty if `is_complete` is False, so that truncation at a token limit deletes no unit.
    """
    leading_text, *parts = _MARKER.split(script)
    if not is_complete or leading_text.strip() or not parts:
        return {}
    indices = []
    replacements: Revision = {}
    for copied_index, replaced_index, following_text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        is_replacement = replaced_index is not None
        text = following_text.strip()
        if is_replacement != bool(text):
            return {}
        index = int(copied_index or replaced_index)
        indices.append(index)
        if is_replacement:
            replacements[index] = text
    is_strictly_increasing = indices == sorted(set(indices))
    if not is_strictly_increasing or indices[-1] >= unit_count:
        return {}
    deletions: Revision = dict.fromkeys(set(range(unit_count)) - set(indices))
    return deletions | replacements
