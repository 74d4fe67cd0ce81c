"""Prompts, in which special tokens are kept apart from text."""

from msgspec import Struct


class SpecialToken(Struct, frozen=True):
    """A special token, such as a FIM sentinel. A prompt's text never encodes to one, even if it contains `name`."""

    name: str


Prompt = tuple[str | SpecialToken, ...]
