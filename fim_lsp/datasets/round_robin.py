"""Round-robin iteration, which spreads a sample evenly over directories or files."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import TypeVar

Item = TypeVar("Item")


def interleave_iterators(iterators: list[Iterator[Item]]) -> Iterator[Item]:
    """Yield one item of each iterator per round until all are exhausted. Falsy items are dropped.

    Every iterator is advanced before the first item of a round is yielded. Where the iterators share a random
    generator, the seeded sample depends on that order.
    """
    return filter(None, chain.from_iterable(zip_longest(*iterators)))
