"""The interface of a source of draft tokens."""

from typing import Protocol


class Proposer(Protocol):
    def propose(self, tokens: list[int]) -> list[int]:
        """Return draft tokens that may follow `tokens`. A batch treats a longer draft as a more confident one."""
