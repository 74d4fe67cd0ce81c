"""The model to fine-tune: its files, tokenizer and FIM template. FIM sentinels are added if it has none."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from fim_lsp.common.errors import UserError
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.protocol import ReadyStatus
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.model_files import resolve_model_directory, translate_model_errors
from fim_lsp.models.progress import ProgressCallback
from fim_lsp.models.tokenizer import ModelTokenizer

DEFAULT_END_TOKEN = "<|endoftext|>"
ADDED_SPECIAL_TOKENS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", DEFAULT_END_TOKEN)


@dataclass(frozen=True)
class BaseModel:
    name: str
    directory: Path
    device: str
    max_model_len: int | None
    tokenizer: ModelTokenizer
    prompt_builder: PromptBuilder
    # The special token that ends a document, and therefore also a FIM middle.
    end_token: str
    # If the model had no FIM sentinels: the ids of the added tokens, and a tokenizer.json that contains them.
    added_token_ids: tuple[int, ...]
    extended_tokenizer_json: str

    @classmethod
    def from_settings(
        cls, settings: Settings, report_progress: ProgressCallback, *, include_weights: bool
    ) -> "BaseModel":
        backend = registry.select_training_backend(settings.device)
        engine_config = build_engine_config(settings)
        name = settings.model or registry.select_default_model(backend)
        with translate_model_errors(name):
            directory = resolve_model_directory(name, report_progress, include_weights=include_weights)
            original_tokenizer = ModelTokenizer(directory, engine_config.special_tokens)
            if settings.family or original_tokenizer.has_any_sentinel_set(engine_config.sentinel_sets):
                tokenizer = original_tokenizer
                extended_tokenizer_json = ""
            else:
                tokenizer, extended_tokenizer_json = _extend_tokenizer(directory, engine_config.special_tokens)
            tokenizer.validate_fim_support(engine_config.sentinel_sets)
            metadata = ModelMetadata.from_directory(directory)
            status = ReadyStatus.from_metadata(
                metadata, name, tokenizer.template_tokens, engine_config.max_model_len, "", ""
            )
            prompt_builder = PromptBuilder.for_model(status, settings)
            end_token = _select_end_token(prompt_builder, tokenizer, metadata.eos_token_ids)
        added_token_ids = set(tokenizer.special_token_ids.values()) - set(original_tokenizer.special_token_ids.values())
        return cls(
            name=name,
            directory=directory,
            device=backend.device,
            max_model_len=metadata.max_model_len,
            tokenizer=tokenizer,
            prompt_builder=prompt_builder,
            end_token=end_token,
            added_token_ids=tuple(sorted(added_token_ids)),
            extended_tokenizer_json=extended_tokenizer_json,
        )


def _extend_tokenizer(model_directory: Path, special_tokens: tuple[str, ...]) -> tuple[ModelTokenizer, str]:
    """Add ADDED_SPECIAL_TOKENS to the model's tokenizer. Return the result and the text of its tokenizer.json."""
    tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    tokenizer.add_special_tokens(list(ADDED_SPECIAL_TOKENS))
    with tempfile.TemporaryDirectory() as temporary_directory:
        tokenizer.save(str(Path(temporary_directory, "tokenizer.json")))
        return ModelTokenizer(Path(temporary_directory), special_tokens), tokenizer.to_str()


def _select_end_token(prompt_builder: PromptBuilder, tokenizer: ModelTokenizer, eos_token_ids: tuple[int, ...]) -> str:
    """Prefer a stop token of the FIM template, then the model's EOS token, then DEFAULT_END_TOKEN."""
    eos_tokens = [token for token, token_id in tokenizer.special_token_ids.items() if token_id in eos_token_ids]
    for token in (*prompt_builder.template.stop, *eos_tokens, DEFAULT_END_TOKEN):
        if token in tokenizer.special_token_ids:
            return token
    raise UserError("it has no end-of-text token. Define a custom family, and name the token in its `stop`")
