"""Progress reports of a model download or load."""

from collections.abc import Callable

from msgspec import Struct


class LoadingStatus(Struct, frozen=True, tag=True):
    message: str
    is_downloading: bool = False
    percent: int | None = None


ProgressCallback = Callable[[LoadingStatus], None]
