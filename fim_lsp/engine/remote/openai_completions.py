"""The APIs of vLLM and SGLang, which both extend OpenAI's completions API."""

from itertools import zip_longest

from fim_lsp.engine.remote.api import (
    PositionLogprobs,
    RemoteApi,
    RemoteModel,
    RemoteRequest,
    ResponseEvent,
    have_same_token_suffix,
    parse_tokens,
)
from fim_lsp.engine.remote.connection import JsonObject

# vLLM's default limit.
TOP_LOGPROB_COUNT = 20
ALLOWED_TOKEN_LOGIT_BIAS = 50
TOKEN_ID_PREFIX = "token_id:"


class OpenAiCompletionsApi(RemoteApi):
    completion_route = "/v1/completions"

    async def check_tokenizer(self, model: RemoteModel, sample_text: str) -> bool:
        response = await self.connection.request_json("/tokenize", {"model": model.name, "prompt": sample_text})
        return have_same_token_suffix(response["tokens"], model.tokenizer.encode(sample_text))

    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject:
        return {
            "model": model.name,
            "prompt": request.prompt_tokens,
            "max_tokens": request.max_tokens,
            "stream": True,
            "temperature": 0,
            "repetition_penalty": 1,
            "stop_token_ids": model.stop_token_ids,
            "skip_special_tokens": False,
            "logprobs": TOP_LOGPROB_COUNT,
            "return_token_ids": True,
        }

    def parse_event(self, model: RemoteModel, event: JsonObject) -> ResponseEvent:
        if not event["choices"]:
            return ResponseEvent([])
        choice = event["choices"][0]
        finish_reason = choice.get("finish_reason")
        if finish_reason in ("abort", "error"):
            raise self.connection.make_error("aborted a request")
        return ResponseEvent(
            parse_tokens(model.tokenizer, choice["text"], _parse_positions(choice)),
            is_last=bool(finish_reason),
            reached_stop_token=finish_reason not in (None, "length"),
        )


class VllmApi(OpenAiCompletionsApi):
    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject:
        body = super().build_request_body(model, request)
        body["return_tokens_as_token_ids"] = True
        if request.allowed_token_ids:
            # vLLM returns the model's raw logprobs, which `allowed_token_ids` does not change.
            body["allowed_token_ids"] = request.allowed_token_ids
            body["logprob_token_ids"] = request.allowed_token_ids
        return body


class SglangApi(OpenAiCompletionsApi):
    def build_request_body(self, model: RemoteModel, request: RemoteRequest) -> JsonObject:
        body = super().build_request_body(model, request)
        if request.allowed_token_ids:
            body["logit_bias"] = {str(token_id): ALLOWED_TOKEN_LOGIT_BIAS for token_id in request.allowed_token_ids}
        return body


def _parse_positions(choice: JsonObject) -> list[PositionLogprobs]:
    logprobs = choice.get("logprobs") or {}
    generated_tokens = choice.get("token_ids") or map(_parse_token, logprobs.get("tokens", ()))
    columns = (generated_tokens, logprobs.get("token_logprobs", ()), logprobs.get("top_logprobs", ()))
    positions: list[PositionLogprobs] = []
    for generated_token, generated_logprob, top_logprobs in zip_longest(*columns):
        top_entries = [
            (_parse_token(token), logprob) for token, logprob in (top_logprobs or {}).items() if logprob is not None
        ]
        positions.append(((generated_token, generated_logprob or 0.0), top_entries))
    return positions


def _parse_token(token: str) -> int | str:
    """Return the id in a string of the form "token_id:123". Any other string is the token's text."""
    if token.startswith(TOKEN_ID_PREFIX):
        return int(token.removeprefix(TOKEN_ID_PREFIX))
    return token
