"""Serves a T5 model that rewrites documentation. A prompt has two segments: the documentation and the code edit."""

from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.utils import logging

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends.thread_count import get_default_thread_count
from fim_lsp.engine.decoding.interface import EngineOutputStream
from fim_lsp.engine.protocol import (
    EngineConfig,
    EngineRequest,
    FinishEvent,
    FinishReason,
    GenerationRequest,
    ReadyStatus,
    TextDelta,
)
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.model_files import resolve_model_directory, translate_model_errors
from fim_lsp.models.progress import LoadingStatus, ProgressCallback

MAX_INPUT_TOKEN_COUNT = 1024


def encode_input(tokenizer: Any, documentation: str, edit_description: str) -> list[int] | None:
    """Return the encoder's input ids, with `edit_description` truncated to fit MAX_INPUT_TOKEN_COUNT.

    Return None if `documentation` does not fit, because a truncated part of it would count as deleted.
    """
    documentation_ids = _encode_text(tokenizer, documentation)
    if len(documentation_ids) >= MAX_INPUT_TOKEN_COUNT:
        return None
    token_ids = documentation_ids + _encode_text(tokenizer, edit_description)
    return [*token_ids[: MAX_INPUT_TOKEN_COUNT - 1], tokenizer.eos_token_id]


def _encode_text(tokenizer: Any, text: str) -> list[int]:
    # Both characters are out of T5's vocabulary, but text with "<" could encode to a special token.
    return tokenizer.encode(text.replace("<", "{"), add_special_tokens=False)


def load_seq2seq(model_name: str, report_progress: ProgressCallback) -> tuple[Any, Any]:
    """Return the transformers model and its tokenizer."""
    logging.disable_progress_bar()
    with translate_model_errors(model_name):
        directory = resolve_model_directory(model_name, report_progress, include_weights=False)
        model_type = ModelMetadata.from_directory(directory).model_type
        if model_type not in ("t5", "mt5"):
            raise UserError(f"a documentation model must be a T5, but its model_type is {model_type!r}")
        directory = resolve_model_directory(model_name, report_progress, include_weights=True)
        report_progress(LoadingStatus(f"Loading {model_name}"))
        model = AutoModelForSeq2SeqLM.from_pretrained(directory, dtype=torch.float32, use_safetensors=True)
        return model, AutoTokenizer.from_pretrained(directory)


class Seq2SeqEngine:
    def __init__(self, config: EngineConfig, report_progress: ProgressCallback) -> None:
        thread_count = config.thread_count or get_default_thread_count()
        torch.set_num_threads(thread_count)
        device = "cuda" if config.device in ("auto", "cuda") and torch.cuda.is_available() else "cpu"
        model, self._tokenizer = load_seq2seq(config.model, report_progress)
        self._model = model.to(device).eval()
        self.ready = ReadyStatus(
            model=config.model,
            model_type=model.config.model_type,
            vocabulary_size=model.config.vocab_size,
            special_tokens=(),
            max_model_len=MAX_INPUT_TOKEN_COUNT,
            device=device,
            backend_name="float32",
            thread_count=thread_count,
        )

    def generate(self, client_id: object, request: EngineRequest) -> EngineOutputStream:
        assert isinstance(request, GenerationRequest)
        input_ids = encode_input(self._tokenizer, *map(str, request.prompt))
        if input_ids is None:
            yield FinishEvent(FinishReason.LENGTH)
            return
        device = self._model.device
        eos_token_id = self._tokenizer.eos_token_id
        yield None
        with torch.no_grad():
            encoder_outputs = self._model.get_encoder()(input_ids=torch.tensor([input_ids], device=device))
        output_ids = [self._model.config.decoder_start_token_id]
        # The minimum over the tokens, because their product would penalize every long sentence.
        min_probability = 1.0
        cache_arguments: dict[str, Any] = {}
        while len(output_ids) <= request.max_tokens and output_ids[-1] != eos_token_id:
            yield None
            with torch.no_grad():
                result = self._model(
                    encoder_outputs=encoder_outputs,
                    decoder_input_ids=torch.tensor([output_ids[-1:]], device=device),
                    use_cache=True,
                    **cache_arguments,
                )
            cache_arguments = {name: result[name] for name in ("cache", "past_key_values") if name in result}
            probability, token_id = result.logits[0, -1].softmax(0).max(0)
            output_ids.append(int(token_id))
            min_probability = min(min_probability, float(probability))
        text = self._tokenizer.decode(output_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        yield TextDelta(text, min_probability)
        yield FinishEvent(FinishReason.STOP if output_ids[-1] == eos_token_id else FinishReason.LENGTH)

    def interrupt(self) -> None:
        """Do nothing, because a step is short."""

    def release_client(self, client_id: object) -> None:
        """Do nothing, because there is no per-client state."""
