"""Positions as LSP defines them: `line` is 0-based, and `character` counts code units of the position encoding."""

from dataclasses import dataclass
from typing import Protocol


class PositionLike(Protocol):
    """A `Position`, or the LSP type with the same fields."""

    @property
    def line(self) -> int: ...

    @property
    def character(self) -> int: ...


class RangeLike(Protocol):
    """A `Range`, or the LSP type with the same fields."""

    @property
    def start(self) -> PositionLike: ...

    @property
    def end(self) -> PositionLike: ...


@dataclass(frozen=True)
class Position:
    line: int
    character: int


@dataclass(frozen=True)
class Range:
    start: Position
    end: Position
