"""List and remove models. Their metadata comes from catalogue.toml and from the files on disk."""

import dataclasses
import math
import tomllib
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from huggingface_hub import CachedRepoInfo, CacheNotFound, scan_cache_dir
from huggingface_hub.repocard import metadata_load
from msgspec import Struct, convert
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open

from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import remove_directories
from fim_lsp.engine.protocol import EngineConfig
from fim_lsp.models.download import remove_partial_files
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.shards import list_converted_directories, list_weight_files


class ModelEntry(Struct, frozen=True):
    """The field names are keys in catalogue.toml and in the output of `models --json`."""

    # The parameter count, in billions.
    billions: float | None = None
    licence: str | None = None
    # True if the native backends support the architecture. Otherwise the transformers backend runs it.
    fast: bool = False
    has_weights: bool = False
    # Disk usage of the original files, and of the converted weights in fim-lsp's cache.
    own_bytes: int = 0
    converted_bytes: int = 0


def build_model_inventory(config: EngineConfig) -> dict[str, ModelEntry]:
    """Return entries for the catalogue, `config.model`, and each other model in the hub cache that has FIM tokens."""
    catalogue = tomllib.loads(files("fim_lsp.models").joinpath("catalogue.toml").read_text("utf-8"))
    entries = convert(catalogue, dict[str, ModelEntry])
    if config.model:
        entries.setdefault(config.model, ModelEntry())
    for name, repository in _scan_hub_cache().items():
        latest_revision = max(
            repository.revisions, key=lambda revision: ("main" in revision.refs, revision.last_modified)
        )
        if name in entries or _has_fim_tokens(latest_revision.snapshot_path, config):
            entries[name] = replace(
                _read_model_metadata(latest_revision.snapshot_path, entries.get(name, ModelEntry())),
                own_bytes=repository.size_on_disk,
                converted_bytes=_sum_file_sizes(_find_converted_directories(name, config)),
            )
    directory = Path(config.model)
    if directory.is_absolute() and directory.is_dir():
        entries[config.model] = replace(
            _read_model_metadata(directory, ModelEntry()),
            own_bytes=_sum_file_sizes([directory]),
            converted_bytes=_sum_file_sizes(_find_converted_directories(config.model, config)),
        )
    return entries


def remove_model_files(model: str, config: EngineConfig, *, only_converted: bool) -> int:
    """Delete the converted weights and, unless `only_converted`, the hub cache entry. Return the bytes freed.

    If `model` is a local directory, that directory is never modified.
    """
    converted_directories = _find_converted_directories(model, config)
    freed_bytes = _sum_file_sizes(converted_directories)
    remove_directories(converted_directories)
    repository = _scan_hub_cache().get(model)
    if repository and not only_converted:
        freed_bytes += _delete_repository(repository)
    return freed_bytes


def _delete_repository(repository: CachedRepoInfo) -> int:
    """Return the bytes freed. A blob in the shared Xet store stays if another model links to it."""
    partial_bytes = remove_partial_files(repository.repo_id)
    # Only this repository: a fork has the same commit hashes.
    cache_info = dataclasses.replace(scan_cache_dir(), repos=frozenset([repository]))
    strategy = cache_info.delete_revisions(*(revision.commit_hash for revision in repository.revisions))
    strategy.execute()
    if repository.repo_path.exists():  # `execute` only logs its errors
        raise UserError(f"Cannot remove {repository.repo_path}. Check its permissions, and try `fim-lsp stop` first.")
    return partial_bytes + strategy.expected_freed_size


@cache
def _scan_hub_cache() -> dict[str, CachedRepoInfo]:
    """Return the cached model repositories, keyed by hub id."""
    try:
        repositories = scan_cache_dir().repos
    except CacheNotFound:
        return {}
    return {
        repository.repo_id: repository
        for repository in repositories
        if repository.repo_type == "model" and repository.revisions
    }


def _find_converted_directories(model: str, config: EngineConfig) -> list[Path]:
    repository = _scan_hub_cache().get(model)
    source_directories = [revision.snapshot_path for revision in repository.revisions] if repository else [Path(model)]
    converted_directories: list[Path] = []
    for source_directory in source_directories:
        converted_directories += list_converted_directories(source_directory, Path(config.cache_directory))
    return converted_directories


def _has_fim_tokens(directory: Path, config: EngineConfig) -> bool:
    """Search the bytes of tokenizer.json, because loading each tokenizer in a large cache would take many seconds."""
    try:
        content = (directory / "tokenizer.json").read_bytes()
    except OSError:
        return False
    return any(all(f'"{token}"'.encode() in content for token in sentinels) for sentinels in config.sentinel_sets)


def _read_model_metadata(directory: Path, entry: ModelEntry) -> ModelEntry:
    """Return `entry`, updated with each field that can be read from the files in `directory`."""
    with suppress(OSError, ValueError):
        model_card = metadata_load(directory / "README.md") or {}
        if licence := model_card.get("license_name") or model_card.get("license"):
            entry = replace(entry, licence=str(licence))
    with suppress(OSError, ValueError, KeyError, SafetensorError):
        entry = replace(entry, fast=not ModelMetadata.from_directory(directory).find_unsupported_feature())
        parameter_count = 0
        for path in list_weight_files(directory):
            shard = safe_open(path, "np")
            tensor_names = shard.keys()
            parameter_count += sum(math.prod(shard.get_slice(name).get_shape()) for name in tensor_names)
        entry = replace(entry, billions=parameter_count / 1e9, has_weights=True)
    return entry


def _sum_file_sizes(directories: list[Path]) -> int:
    return sum(path.stat().st_size for directory in directories for path in directory.iterdir() if path.is_file())
