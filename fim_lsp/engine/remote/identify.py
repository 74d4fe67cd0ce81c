"""Selects one of a server's models, and loads a tokenizer that is verified to be that model's."""

import asyncio
import re
from functools import lru_cache
from pathlib import Path, PurePath

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends.registry import SMALL_MODEL
from fim_lsp.engine.protocol import EngineConfig, ReadyStatus, RemoteConfig
from fim_lsp.engine.remote.api import ListedModel, RemoteApi, RemoteModel
from fim_lsp.engine.remote.connection import RouteNotFoundError
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.model_files import resolve_model_directory, translate_model_errors
from fim_lsp.models.progress import ProgressCallback
from fim_lsp.models.tokenizer import ModelTokenizer

TOKENIZER_SAMPLE_TEXT = "x\ndef total(prices):\n\treturn sum(prices) * 31415926535897932384626433832795"
SET_MODEL_HINT = (
    "Set `model` to the hub id or the directory of the model that it serves. Only the tokenizer is loaded from there"
)
_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


async def identify_model(
    api: RemoteApi, config: EngineConfig, remote_config: RemoteConfig, on_progress: ProgressCallback
) -> tuple[RemoteModel, ReadyStatus]:
    connection = api.connection
    with connection.translate_errors():
        listed_model = _select_model(await api.list_models(), api, config, remote_config)
        server_max_model_len = await api.fetch_max_model_len(listed_model)

    is_source_known = bool(config.model or _HUB_ID_PATTERN.fullmatch(listed_model.source))
    if is_source_known:
        tokenizer_source = config.model or listed_model.source
    else:
        tokenizer_source = _match_tokenizer_pattern(listed_model, remote_config) or SMALL_MODEL
    try:
        tokenizer, metadata = await asyncio.to_thread(_load_tokenizer, tokenizer_source, config, on_progress)
    except UserError as error:
        if config.model:
            raise error from None
        raise UserError(f"{error} {SET_MODEL_HINT}.") from None

    special_token_ids = tokenizer.special_token_ids
    sentinels = next(names for names in config.sentinel_sets if special_token_ids.keys() >= set(names))
    max_model_len = min(config.max_model_len, server_max_model_len or metadata.max_model_len or config.max_model_len)
    model = RemoteModel(
        name=listed_model.name,
        tokenizer=tokenizer,
        bos_token_id=metadata.bos_token_id,
        sentinel_token_ids=[special_token_ids[name] for name in sentinels],
        stop_token_ids=[special_token_ids[name] for name in tokenizer.template_tokens],
        max_model_len=max_model_len,
        idle_seconds=config.idle_seconds,
    )

    hint = f"Is it {remote_config.kind}, as `engine.kind` says? {SET_MODEL_HINT}"
    try:
        with connection.translate_errors():
            tokenizers_match = await api.check_tokenizer(model, TOKENIZER_SAMPLE_TEXT)
    except RouteNotFoundError:  # A gateway may forward only the /v1 routes.
        if not is_source_known:
            raise connection.make_error(f"does not report which tokenizer {model.name} has. {hint}") from None
        tokenizers_match = True
    if not tokenizers_match:
        raise connection.make_error(f"serves {model.name}, whose tokenizer is not that of {tokenizer_source}. {hint}")

    display_name = tokenizer_source if is_source_known else PurePath(model.name).name
    ready_status = ReadyStatus.from_metadata(
        metadata, display_name, tokenizer.template_tokens, max_model_len, connection.host, remote_config.kind
    )
    return model, ready_status


def _select_model(
    models: list[ListedModel], api: RemoteApi, config: EngineConfig, remote_config: RemoteConfig
) -> ListedModel:
    if not models:
        raise api.connection.make_error("has no model. Load a model on the server")
    matches = _find_matching_models(models, config, remote_config)
    if len(matches) != 1:
        names = ", ".join(model.name for model in models)
        raise api.connection.make_error(f"has {names}. Set `engine.model` to one of those")
    return matches[0]


def _find_matching_models(
    models: list[ListedModel], config: EngineConfig, remote_config: RemoteConfig
) -> list[ListedModel]:
    """Match by `engine.model` if it is set. Else take the only model, or match by `model`, or by a known name."""
    if remote_config.model_name:
        accepted_names = (remote_config.model_name, f"{remote_config.model_name}:latest")
        return [model for model in models if model.name in accepted_names]
    if len(models) == 1:
        return models
    if config.model:
        matches = [model for model in models if config.model in (model.name, model.source)]
        if matches:
            return matches
    return [model for model in models if _match_tokenizer_pattern(model, remote_config)]


def _match_tokenizer_pattern(model: ListedModel, remote_config: RemoteConfig) -> str | None:
    """Return the hub id of the first tokenizer pattern that matches the name or the source of `model`."""
    names = f"{PurePath(model.name).name} {PurePath(model.source).name}"
    for pattern, hub_id in remote_config.tokenizer_patterns:
        if re.search(pattern, names, re.IGNORECASE):
            return hub_id
    return None


def _load_tokenizer(
    source: str, config: EngineConfig, on_progress: ProgressCallback
) -> tuple[ModelTokenizer, ModelMetadata]:
    with translate_model_errors(source):
        directory = resolve_model_directory(source, on_progress, include_weights=False)
        return _read_tokenizer_files(directory, config)


@lru_cache(1)
def _read_tokenizer_files(directory: Path, config: EngineConfig) -> tuple[ModelTokenizer, ModelMetadata]:
    tokenizer = ModelTokenizer.load_for_fim(directory, config.special_tokens, config.sentinel_sets)
    return tokenizer, ModelMetadata.from_directory(directory)
