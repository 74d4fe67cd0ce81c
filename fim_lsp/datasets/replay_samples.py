"""Samples pairs of adjacent code lines for the typing replay."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from fim_lsp.common.errors import UserError
from fim_lsp.retrieval.preamble import get_preamble_lines
from fim_lsp.retrieval.source_files import iterate_source_files, read_source
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.literals import COMMENT_MASK, STRING_MASK, find_literals, mask_literals

LINE_LENGTH_RANGE = range(10, 101)
# A sample with a shorter prefix would underestimate the latency after a cursor jump.
MIN_LINES_ABOVE = 40


@dataclass(frozen=True)
class ReplaySample:
    directory: Path
    path: str
    text_above: str
    lines: tuple[str, str]
    # Starts at the end of the second line, so it includes that line's newline.
    text_below: str


def select_replay_samples(directories: list[Path], count: int, seed: int) -> list[ReplaySample]:
    """Return `count` samples, divided equally among `directories` and grouped by directory.

    A file is reused only after every file of its directory has been used.
    """
    rng = random.Random(seed)
    iterators = [_iterate_samples(directory, rng) for directory in directories]
    samples = [next(iterator) for iterator, _ in zip(cycle(iterators), range(count))]
    return sorted(samples, key=lambda sample: directories.index(sample.directory))


def _iterate_samples(directory: Path, rng: random.Random) -> Iterator[ReplaySample]:
    """Yield non-overlapping samples, and raise UserError when none remains."""
    paths = [path for path, _ in iterate_source_files(directory)]
    rng.shuffle(paths)
    preamble_lines = get_preamble_lines(directory.resolve())
    used_rows: defaultdict[str, set[int]] = defaultdict(set)
    while paths:
        for path in list(paths):
            lines = read_source(path).split("\n")
            rows = [row for row in _find_eligible_rows(path, lines, preamble_lines) if row not in used_rows[path]]
            if not rows:
                paths.remove(path)
                continue
            row = rng.choice(rows)
            used_rows[path] |= {row - 1, row, row + 1}
            text_above = "\n".join([*lines[:row], ""])
            text_below = "\n".join(["", *lines[row + 2 :]])
            yield ReplaySample(directory, path, text_above, (lines[row].rstrip(), lines[row + 1].rstrip()), text_below)
    raise UserError(
        f"{directory.name} has too few places to sample. "
        f"Each is a pair of adjacent code lines with at least {MIN_LINES_ABOVE} lines above it."
    )


def _find_eligible_rows(path: str, lines: list[str], preamble_lines: set[str]) -> list[int]:
    """Return the first row of each pair of adjacent code lines that are not in `preamble_lines`."""
    text = "\n".join(lines)
    masked_lines = mask_literals(text, find_literals(text, detect_language(path))).split("\n")
    is_eligible = [
        _is_code_line(masked_line) and line.strip() not in preamble_lines
        for masked_line, line in zip(masked_lines, lines, strict=True)
    ]
    return [row for row in range(MIN_LINES_ABOVE, len(lines) - 1) if is_eligible[row] and is_eligible[row + 1]]


def _is_code_line(masked_line: str) -> bool:
    """Return whether the line has a length in LINE_LENGTH_RANGE, no comment, and text outside string literals."""
    return (
        len(masked_line.strip()) in LINE_LENGTH_RANGE
        and COMMENT_MASK not in masked_line
        and masked_line.strip(" \t" + STRING_MASK) != ""
    )
