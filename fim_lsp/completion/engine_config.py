"""Derives the engine's configuration from the settings."""

from msgspec.structs import replace
from platformdirs import user_cache_dir

from fim_lsp.completion.prompt_budget import compute_max_model_len
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import EngineConfig, RemoteConfig
from fim_lsp.prompt.templates import load_templates


def build_engine_config(settings: Settings) -> EngineConfig:
    templates = load_templates(settings.families, settings.family).values()
    remote_config = None
    if settings.engine_url:
        remote_config = RemoteConfig(
            url=settings.engine_url,
            kind=settings.engine_kind,
            model_name=settings.engine_model,
            timeout_seconds=settings.engine_timeout_seconds,
            tokenizer_patterns=tuple(
                (template.named, template.tokenizer) for template in templates if template.tokenizer
            ),
        )
    return EngineConfig(
        sentinel_sets=tuple(dict.fromkeys(template.sentinels for template in templates)),
        special_tokens=tuple(sorted({token for template in templates for token in template.special_tokens})),
        max_model_len=compute_max_model_len(settings),
        model=settings.model,
        device=settings.device,
        thread_count=settings.threads,
        cache_directory=settings.cache_folder or user_cache_dir("fim-lsp", appauthor=False),
        prefix_cache_mb=settings.prompt_cache_mb,
        idle_seconds=settings.idle_seconds,
        adapter_path="" if settings.adapter in ("auto", "none") else settings.adapter,
        remote=remote_config,
    )


def build_seq2seq_engine_config(settings: Settings) -> EngineConfig | None:
    """Return the config for `settings.prose_model`, which always runs locally, or None if it is not in use."""
    if not (settings.follow_ups and settings.prose_model):
        return None
    return replace(
        build_engine_config(settings), model=settings.prose_model, adapter_path="", remote=None, is_seq2seq=True
    )
