"""Finds rows whose preceding and following lines share identifiers with those around the cursor."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache
from heapq import nlargest
from itertools import islice

from fim_lsp.retrieval.snippet_packer import SourceRange

MAX_LINE_LENGTH = 200
IDENTIFIER_PATTERN = re.compile(r"[^\W\d]\w+")
# The lines around the cursor that form the index query. Only lines with an identifier count.
QUERY_LINES_ABOVE = 8
QUERY_LINES_BELOW = 4
# The nearest of those lines are aligned with the lines around each candidate row.
ALIGNED_LINES_ABOVE = 4
ALIGNED_LINES_BELOW = 3
# The factor on a line's weight for each line of distance from the cursor.
DISTANCE_DECAY = 0.75
# The most lines that a candidate may have between the aligned lines, where the user has not written any yet.
MAX_GAP_LINES = 3
MAX_CANDIDATES = 60


@dataclass(frozen=True)
class CursorIdentifiers:
    """The identifiers of each line above and below the cursor, nearest line first."""

    above: list[frozenset[str]]
    below: list[frozenset[str]]

    @classmethod
    def from_lines(cls, lines: list[str], cursor_row: int, line_prefix: str) -> "CursorIdentifiers":
        line_suffix = lines[cursor_row][len(line_prefix) :]
        lines_above = [line_prefix, *reversed(lines[max(0, cursor_row - 4 * QUERY_LINES_ABOVE) : cursor_row])]
        lines_below = [line_suffix, *lines[cursor_row + 1 : cursor_row + 4 * QUERY_LINES_BELOW]]
        return cls(
            _collect_identifiers(lines_above, QUERY_LINES_ABOVE), _collect_identifiers(lines_below, QUERY_LINES_BELOW)
        )

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each identifier, by the distance of its nearest occurrence."""
        occurrences = [
            (distance, identifier)
            for side in (self.above, self.below)
            for distance, identifiers in enumerate(side)
            for identifier in identifiers
        ]
        return {identifier: DISTANCE_DECAY**distance for distance, identifier in sorted(occurrences, reverse=True)}


def extract_identifiers(line: str) -> frozenset[str]:
    return _extract_identifiers_cached(line[-MAX_LINE_LENGTH:])


@lru_cache(1 << 13)
def _extract_identifiers_cached(line: str) -> frozenset[str]:
    return frozenset(IDENTIFIER_PATTERN.findall(line))


def _collect_identifiers(lines: list[str], line_count: int) -> list[frozenset[str]]:
    """Return the identifiers of the first `line_count` lines that have any."""
    return list(islice(filter(None, map(extract_identifiers, lines)), line_count))


def find_similar_rows(
    cursor_identifiers: CursorIdentifiers, sources: list[SourceRange], keywords: Set[str]
) -> Iterator[tuple[SourceRange, int]]:
    """Return the rows of `sources` that may resemble what the user will write next, best first."""
    lines = [
        (source, row, identifiers)
        for source in sources
        for row in source.rows
        if (identifiers := extract_identifiers(source.lines[row]))
    ]
    above = cursor_identifiers.above[:ALIGNED_LINES_ABOVE]
    below = cursor_identifiers.below[:ALIGNED_LINES_BELOW]
    query_identifiers = frozenset().union(*above, *below)
    # For each query identifier, the indices in `lines` that contain it.
    postings = defaultdict(list)
    for index, (_, _, identifiers) in enumerate(lines):
        for identifier in identifiers & query_identifiers:
            postings[identifier].append(index)
    # Of two lines with the same matching identifiers, the one with fewer other identifiers scores higher.
    length_norms = [1 / math.sqrt(len(identifiers) + 2) for _, _, identifiers in lines]

    def score_side(side: list[frozenset[str]], direction: int, ignored: Set[str]) -> defaultdict[int, float]:
        """Score each index by the IDF-weighted identifiers that its neighbors on one side share with `side`."""
        scores: defaultdict[int, float] = defaultdict(float)
        for distance, identifiers in enumerate(side):
            for identifier in sorted(identifiers - ignored):
                idf = math.log((len(lines) + 1) / (len(postings[identifier]) + 0.5))
                weight = DISTANCE_DECAY**distance * idf
                for index in postings[identifier]:
                    scores[index + direction * (distance + 1)] += weight * length_norms[index]
        return scores

    def score_both_sides(ignored: Set[str]) -> defaultdict[int, float]:
        scores = score_side(above, 1, ignored)
        best_scores_below: defaultdict[int, float] = defaultdict(float)
        for index, score in score_side(below, -1, ignored).items():
            for gap_start in range(index - MAX_GAP_LINES + 1, index + 1):
                best_scores_below[gap_start] = max(score, best_scores_below[gap_start])
        for index, score in best_scores_below.items():
            scores[index] += score
        return scores

    # Keywords indicate structure, so they count for the ranking. A row that matches only keywords is no candidate.
    candidates = [index for index in score_both_sides(ignored=keywords) if 0 <= index < len(lines)]
    similarities = score_both_sides(ignored=set())
    return (lines[index][:2] for index in nlargest(MAX_CANDIDATES, candidates, key=similarities.__getitem__))
