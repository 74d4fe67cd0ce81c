"""The API of llama.cpp's llama-server."""

import math
import time

from fim_lsp.engine.remote.api import (
    ListedModel,
    LogprobEntry,
    PositionLogprobs,
    RemoteApi,
    RemoteModel,
    RemoteRequest,
    ResponseEvent,
    have_same_token_suffix,
    parse_tokens,
)
from fim_lsp.engine.remote.connection import JsonObject

TOP_LOGPROB_COUNT = 48
ALLOWED_TOKEN_LOGIT_BIAS = 50
# For this long after a response, its slot may still be busy, and the server would pick another one, which has to
# prefill the whole prompt. Requests in this period name the slot.
SLOT_AFFINITY_SECONDS = 0.5
ANY_SLOT_ID = -1


class LlamaCppApi(RemoteApi):
    completion_route = "/completion"
    _slot_id = ANY_SLOT_ID
    _last_event_at = 0.0

    async def list_models(self) -> list[ListedModel]:
        return [ListedModel(model.name) for model in await super().list_models()]

    async def fetch_max_model_len(self, listed_model: ListedModel) -> int | None:
        properties = await self.connection.request_json("/props", query={"model": listed_model.name})
        return properties["default_generation_settings"]["n_ctx"]

    async def check_tokenizer(self, model: RemoteModel, sample_text: str) -> bool:
        response = await self.connection.request_json("/tokenize", {"model": model.name, "content": sample_text})
        return have_same_token_suffix(response["tokens"], model.tokenizer.encode(sample_text))

    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject:
        if time.monotonic() - self._last_event_at > SLOT_AFFINITY_SECONDS:
            self._slot_id = ANY_SLOT_ID
        body: JsonObject = {
            "model": model.name,
            "prompt": request.prompt_tokens,
            "n_predict": request.max_tokens,
            "stream": True,
            "temperature": 0,
            "repeat_penalty": 1,
            "samplers": ["temperature"],
            "n_probs": TOP_LOGPROB_COUNT,
            "cache_prompt": True,
            "id_slot": self._slot_id,
            # Without this, the last event repeats the prompt and all the settings.
            "response_fields": ["content", "stop", "stop_type", "id_slot"],
        }
        if request.allowed_token_ids:
            # A logit bias affects only the post-sampling probabilities, and at temperature 0 those are 1 and 0.
            body |= {
                "samplers": ["top_k"],
                "top_k": TOP_LOGPROB_COUNT,
                "temperature": 1,
                "post_sampling_probs": True,
                "seed": 0,
                "logit_bias": [[token_id, ALLOWED_TOKEN_LOGIT_BIAS] for token_id in request.allowed_token_ids],
            }
        return body

    def parse_event(self, model: RemoteModel, event: JsonObject) -> ResponseEvent:
        self._last_event_at = time.monotonic()
        if event.get("id_slot", ANY_SLOT_ID) >= 0:
            self._slot_id = event["id_slot"]
        if event["stop"]:
            return ResponseEvent([], is_last=True, reached_stop_token=event["stop_type"] != "limit")

        entries = event.get("completion_probabilities", ())
        positions = [_parse_position(entry) for entry in entries]
        # When a character spans several tokens, the server sends an entry only for the last one.
        text = event["content"]
        entry_bytes = b"".join(model.tokenizer.get_token_bytes(entry["id"]) for entry in entries)
        if entry_bytes and entry_bytes != text.encode() and text.encode().endswith(entry_bytes):
            positions = []
        return ResponseEvent(parse_tokens(model.tokenizer, text, positions))


def _parse_position(entry: JsonObject) -> PositionLogprobs:
    top_entries = entry.get("top_logprobs") or entry.get("top_probs", ())
    return _parse_logprob_entry(entry), map(_parse_logprob_entry, top_entries)


def _parse_logprob_entry(entry: JsonObject) -> LogprobEntry:
    """With `post_sampling_probs`, an entry has "prob" instead of "logprob". A null logprob means -inf."""
    if "prob" in entry:
        return entry["id"], math.log(entry["prob"] or 1e-30)
    if entry["logprob"] is None:
        return entry["id"], -math.inf
    return entry["id"], entry["logprob"]
