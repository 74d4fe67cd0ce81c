"""Loads a model on the first backend that can run it."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import BackendSpec
from fim_lsp.engine.backends.overflow_record import get_overflow_record_path
from fim_lsp.engine.backends.thread_count import get_default_thread_count
from fim_lsp.engine.core.loaded_model import LoadedModel
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.protocol import EngineConfig, ReadyStatus
from fim_lsp.models.lora import LoraAdapter
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.model_files import resolve_model_directory, translate_model_errors
from fim_lsp.models.progress import ProgressCallback
from fim_lsp.models.tokenizer import ModelTokenizer

if TYPE_CHECKING:
    from fim_lsp.engine.backends.huggingface.seq2seq import Seq2SeqEngine


def load_model(config: EngineConfig, on_progress: ProgressCallback) -> LoadedModel:
    """Try the backends for `config.device` in order. The result's notes say why each earlier one was skipped."""
    adapter = LoraAdapter.from_directory(Path(config.adapter_path)) if config.adapter_path else None

    def load(backend: BackendSpec, notes: list[str]) -> LoadedModel:
        model_name = config.model or registry.select_default_model(backend)
        if backend.dtype == "float16":
            _check_no_recorded_overflow(config, model_name)
        with translate_model_errors(model_name):
            return _load_on_backend(backend, model_name, adapter, config, on_progress, notes)

    return registry.load_on_first_usable_backend(config.device, load)


def load_seq2seq_model(config: EngineConfig, on_progress: ProgressCallback) -> "Seq2SeqEngine":
    from fim_lsp.engine.backends.huggingface.seq2seq import Seq2SeqEngine

    return Seq2SeqEngine(config, on_progress)


def _check_no_recorded_overflow(config: EngineConfig, model_name: str) -> None:
    record_path = get_overflow_record_path(config, model_name)
    if record_path.exists():
        raise FloatingPointError(f"it overflowed with this model before. Delete {record_path} to try it again")


def _load_on_backend(
    backend: BackendSpec,
    model_name: str,
    adapter: LoraAdapter | None,
    config: EngineConfig,
    on_progress: ProgressCallback,
    notes: list[str],
) -> LoadedModel:
    """Load `model_name` on `backend`, and append warnings for the user to `notes`."""
    thread_count = config.thread_count or get_default_thread_count()

    # An unusable model is rejected before its weights are downloaded.
    model_directory = resolve_model_directory(model_name, on_progress, include_weights=False)
    tokenizer_directory = adapter.directory if adapter and adapter.adds_tokens else model_directory
    tokenizer = ModelTokenizer.load_for_fim(tokenizer_directory, config.special_tokens, config.sentinel_sets)
    metadata = ModelMetadata.from_directory(model_directory, adapter.min_vocabulary_size if adapter else 0)
    _validate_vocabulary_size(tokenizer, metadata)
    max_model_len = min(config.max_model_len, metadata.max_model_len or config.max_model_len)
    model_runner, backend = registry.load_model_runner(
        model_name,
        adapter,
        backend,
        max_model_len=max_model_len,
        thread_count=thread_count,
        cache_directory=Path(config.cache_directory),
        on_progress=on_progress,
        notes=notes,
    )

    ready_status = ReadyStatus.from_metadata(
        metadata, model_name, tokenizer.template_tokens, max_model_len, backend.device, backend.dtype
    )
    ready_status = replace(
        ready_status,
        thread_count=thread_count,
        notes=(*notes, *ready_status.notes),
        can_score=True,
        adapter_name=Path(config.adapter_path).name,
    )
    prefix_cache = PrefixCache(model_runner, budget_bytes=config.prefix_cache_mb * 10**6)
    return LoadedModel(prefix_cache, tokenizer, ready_status, get_overflow_record_path(config, model_name))


def _validate_vocabulary_size(tokenizer: ModelTokenizer, metadata: ModelMetadata) -> None:
    """Reject a model that has no embedding for any template token. A `vocabulary_size` of 0 means unknown."""
    if metadata.vocabulary_size <= 0:
        return
    min_template_token_id = min(tokenizer.special_token_ids[name] for name in tokenizer.template_tokens)
    if metadata.vocabulary_size <= min_template_token_id:
        raise UserError(f"its tokenizer has {len(tokenizer)} tokens, and the model only {metadata.vocabulary_size}")
