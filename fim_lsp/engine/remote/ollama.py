"""The API of Ollama, which accepts and returns only text, not token ids."""

import re
from functools import lru_cache
from itertools import groupby

from fim_lsp.engine.remote.api import (
    ListedModel,
    LogprobEntry,
    RemoteApi,
    RemoteModel,
    RemoteRequest,
    ResponseEvent,
    parse_tokens,
)
from fim_lsp.engine.remote.connection import JsonObject
from fim_lsp.models.tokenizer import ModelTokenizer
from fim_lsp.models.tokenizer_file import SENTENCEPIECE_SPACE

TOP_LOGPROB_COUNT = 20
LOAD_TIMEOUT_SECONDS = 120
# Ollama may add a BOS token, and a space after each special token.
TOKEN_COUNT_TOLERANCE = 4


class OllamaApi(RemoteApi):
    completion_route = "/api/generate"
    supports_allowed_token_ids = False

    async def list_models(self) -> list[ListedModel]:
        response = await self.connection.request_json("/api/tags")
        # Cloud models are excluded, because Ollama forwards their prompts to another host.
        return [ListedModel(entry["name"]) for entry in response["models"] if not entry.get("remote_host")]

    async def check_tokenizer(self, model: RemoteModel, sample_text: str) -> bool:
        """Compare token counts, which is all that Ollama reports. The request also makes it load the model."""
        tokens = (*model.sentinel_token_ids, *model.tokenizer.encode(sample_text))
        body = self.build_request_body(model, RemoteRequest(tokens, max_tokens=1)) | {"stream": False}
        response = await self.connection.request_json(
            self.completion_route, body, min_timeout_seconds=LOAD_TIMEOUT_SECONDS
        )
        server_token_count = response.get("prompt_eval_count", len(tokens))
        return abs(server_token_count - len(tokens)) <= TOKEN_COUNT_TOLERANCE

    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject:
        # Ollama reloads the model whenever `num_ctx` changes, so every client rounds it up to a power of two.
        context_length = 1 << (model.max_model_len - 1).bit_length()
        tokens = request.prompt_tokens
        if tokens[0] == model.bos_token_id:  # Ollama adds the BOS token itself.
            tokens = tokens[1:]
        return {
            "model": model.name,
            "prompt": render_prompt_text(model.tokenizer, tokens),
            "raw": True,
            "stream": True,
            "truncate": False,
            "shift": False,
            "logprobs": True,
            "top_logprobs": TOP_LOGPROB_COUNT,
            "keep_alive": model.idle_seconds,
            "options": {
                "temperature": 0,
                "repeat_penalty": 1,
                "num_predict": request.max_tokens,
                "num_ctx": context_length,
            },
        }

    def parse_event(self, model: RemoteModel, event: JsonObject) -> ResponseEvent:
        positions = [
            (_parse_logprob_entry(entry), map(_parse_logprob_entry, entry.get("top_logprobs", ())))
            for entry in event.get("logprobs") or ()
        ]
        return ResponseEvent(
            parse_tokens(model.tokenizer, event["response"], positions),
            is_last=event["done"],
            reached_stop_token=event["done"] and event.get("done_reason") != "length",
        )


def render_prompt_text(tokenizer: ModelTokenizer, tokens: tuple[int, ...]) -> str:
    """Decode `tokens`. Ordinary text that equals a special token is escaped by a space after its first character."""
    text_by_special_token_id, special_token_pattern = _index_special_tokens(tokenizer)
    segments = []
    for is_special, group in groupby(tokens, lambda token_id: token_id in text_by_special_token_id):
        if is_special:
            segment = "".join(text_by_special_token_id[token_id] for token_id in group)
        else:
            text = b"".join(map(tokenizer.get_token_bytes, group)).decode(errors="ignore")
            segment = special_token_pattern.sub(r"\g<0> ", text)
        if not tokenizer.is_byte_level:
            # With a SentencePiece tokenizer, Ollama prepends a space to each segment itself.
            segment = segment.removeprefix(" ")
        segments.append(segment)
    return "".join(segments)


@lru_cache(2)
def _index_special_tokens(tokenizer: ModelTokenizer) -> tuple[dict[int, str], re.Pattern[str]]:
    """Return the text of each special token by its id, and a pattern for the first character of any of those texts."""
    text_by_token_id = {
        token_id: re.sub(f"^{SENTENCEPIECE_SPACE}", " ", name) for name, token_id in tokenizer.special_token_ids.items()
    }
    alternatives = "|".join(re.escape(text.lstrip()) for text in text_by_token_id.values())
    return text_by_token_id, re.compile(f"(?={alternatives}).")


def _parse_logprob_entry(entry: JsonObject) -> LogprobEntry:
    return entry["token"], entry["logprob"]
