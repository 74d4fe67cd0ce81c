"""The interface that adapts each kind of inference server, and its data types."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from fim_lsp.engine.remote.connection import HttpConnection, JsonObject
from fim_lsp.models.tokenizer import ModelTokenizer


class ListedModel(NamedTuple):
    """An entry of the server's model list."""

    name: str
    # The path or hub id that the server loaded the model from.
    source: str = ""
    max_model_len: int | None = None


@dataclass(frozen=True)
class RemoteModel:
    name: str
    tokenizer: ModelTokenizer
    bos_token_id: int | None
    sentinel_token_ids: list[int]
    stop_token_ids: list[int]
    max_model_len: int
    idle_seconds: int


@dataclass(frozen=True)
class RemoteRequest:
    prompt_tokens: tuple[int, ...]
    max_tokens: int
    # If not empty, the server must rank these as the next token, however improbable they are.
    allowed_token_ids: tuple[int, ...] = ()


@dataclass
class RemoteToken:
    """A generated token, and the logprobs of the most probable tokens at its position."""

    token_id: int
    logprob: float = 0.0
    top_logprobs: dict[int, float] = field(default_factory=dict)


class ResponseEvent(NamedTuple):
    """One parsed event of a streamed response."""

    tokens: list[RemoteToken]
    is_last: bool = False
    # The model ended the output itself, before `max_tokens`.
    reached_stop_token: bool = False


# A token and its logprob. A server identifies a token by its id or by its text.
LogprobEntry = tuple[int | str, float]
# A generated token and the top logprobs at its position.
PositionLogprobs = tuple[LogprobEntry, Iterable[LogprobEntry]]


class RemoteApi(ABC):
    completion_route: ClassVar[str]
    supports_allowed_token_ids: ClassVar[bool] = True

    def __init__(self, connection: HttpConnection) -> None:
        self.connection = connection

    async def list_models(self) -> list[ListedModel]:
        response = await self.connection.request_json("/v1/models")
        return [
            ListedModel(entry["id"], entry.get("root") or entry["id"], entry.get("max_model_len"))
            for entry in response["data"]
        ]

    async def fetch_max_model_len(self, listed_model: ListedModel) -> int | None:
        return listed_model.max_model_len

    @abstractmethod
    async def check_tokenizer(self, model: RemoteModel, sample_text: str) -> bool:
        """Return whether the server tokenizes `sample_text` as `model.tokenizer` does."""

    @abstractmethod
    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject: ...

    @abstractmethod
    def parse_event(self, model: RemoteModel, event: JsonObject) -> ResponseEvent: ...


def have_same_token_suffix(server_tokens: list[int], local_tokens: list[int]) -> bool:
    """Compare all but the first two of `local_tokens`, because a server may prepend a BOS token or a space."""
    suffix = local_tokens[2:]
    return server_tokens[-len(suffix) :] == suffix


def parse_tokens(tokenizer: ModelTokenizer, text: str, positions: Sequence[PositionLogprobs]) -> list[RemoteToken]:
    """Convert the logprobs of a response event to tokens.

    If the entries in `positions` do not decode to `text`, `text` is tokenized instead, and its first token gets
    their total logprob.
    """
    tokens = []
    for (id_or_text, logprob), top_entries in positions:
        token_id = _resolve_token_id(tokenizer, id_or_text)
        if token_id is not None:
            tokens.append(RemoteToken(token_id, logprob, _resolve_top_logprobs(tokenizer, top_entries)))

    generated_entries = [entry for entry, _ in positions]
    token_bytes = [tokenizer.get_token_bytes(token.token_id) for token in tokens]
    if positions and len(tokens) == len(positions):
        has_token_ids = all(isinstance(id_or_text, int) for id_or_text, _ in generated_entries)
        has_special_token = not all(token_bytes)
        if has_token_ids or has_special_token or b"".join(token_bytes) == text.encode():
            return tokens

    tokens = [RemoteToken(token_id) for token_id in tokenizer.encode(text)]
    if tokens:
        tokens[0].logprob = sum(logprob for _, logprob in generated_entries)
    return tokens


def _resolve_token_id(tokenizer: ModelTokenizer, id_or_text: int | str) -> int | None:
    """Return None for a text that is not a token of `tokenizer`."""
    if isinstance(id_or_text, int):
        return id_or_text
    if id_or_text == "":
        return None
    return tokenizer.special_token_ids.get(id_or_text, tokenizer.find_token_id(id_or_text.encode()))


def _resolve_top_logprobs(tokenizer: ModelTokenizer, entries: Iterable[LogprobEntry]) -> dict[int, float]:
    logprob_by_token_id = {}
    for id_or_text, logprob in entries:
        token_id = _resolve_token_id(tokenizer, id_or_text)
        if token_id is not None:
            logprob_by_token_id[token_id] = logprob
    return logprob_by_token_id
