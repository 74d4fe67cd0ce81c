"""`fim-lsp models`: list, download and remove models. tune.py runs `models tune`."""

import json
from argparse import Namespace

from msgspec import to_builtins

from fim_lsp.cli.memory_estimate import MemoryEstimator
from fim_lsp.cli.model_inventory import ModelEntry, build_model_inventory, remove_model_files
from fim_lsp.cli.terminal import load_strict_settings, print_engine_status
from fim_lsp.common.errors import UserError
from fim_lsp.common.tables import format_table
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.engine.protocol import EngineConfig
from fim_lsp.models.model_files import resolve_model_directory, translate_model_errors
from fim_lsp.models.tokenizer import ModelTokenizer

DOWNLOAD_BYTES_PER_PARAMETER = 2


def run(options: Namespace) -> int:
    if options.action == "tune":
        from fim_lsp.cli import tune

        return tune.run(options)
    flags = options.flags
    if "name" in options:
        if not options.name:
            raise UserError("MODEL is empty. Pass a hub id or a directory.")
        flags = flags | {"model": options.name}
    config = build_engine_config(load_strict_settings(flags))
    if options.action == "download":
        _download_model(config)
    elif options.action == "remove":
        _remove_model(config, only_converted=options.cache_only)
    else:
        _print_models(config, as_json=options.json)
    return 0


def _download_model(config: EngineConfig) -> None:
    with translate_model_errors(config.model):
        # Loading the tokenizer first rejects a model without FIM tokens before its weights are downloaded.
        directory = resolve_model_directory(config.model, print_engine_status, include_weights=False)
        ModelTokenizer.load_for_fim(directory, config.special_tokens, config.sentinel_sets)
        directory = resolve_model_directory(config.model, print_engine_status, include_weights=True)
    print_engine_status(None)
    print(f"{config.model} is in {directory}\nTo use it, set `model` to {config.model}")


def _remove_model(config: EngineConfig, *, only_converted: bool) -> None:
    freed_bytes = remove_model_files(config.model, config, only_converted=only_converted)
    if not freed_bytes:
        raise UserError(f"There is nothing to remove for {config.model}. A local model directory is never deleted.")
    print(f"Freed {_format_size(freed_bytes)}.")


def _print_models(config: EngineConfig, *, as_json: bool) -> None:
    estimator = MemoryEstimator(config.device)
    entries = build_model_inventory(config)
    if as_json:
        records = [
            {"model": name, **to_builtins(entry), "fits": estimator.select_device(entry)}
            for name, entry in entries.items()
        ]
        print(json.dumps(records, indent=2))
        return
    rows = [["model", "licence", "fits", "decoder", "downloaded", "size", "cache"]]
    # Downloaded models first, then by parameter count.
    for name in sorted(entries, key=lambda name: (not entries[name].has_weights, entries[name].billions or 0)):
        entry = entries[name]
        rows.append(
            [
                f"{name} (set)" if name == config.model else name,
                entry.licence or "unknown",
                estimator.select_device(entry) or "unknown",
                _describe_decoder(entry),
                _describe_download_state(entry),
                _describe_model_size(entry),
                _format_size(entry.converted_bytes) if entry.converted_bytes else "",
            ]
        )
    print(format_table(rows, left_aligned_column_count=5))


def _describe_decoder(entry: ModelEntry) -> str:
    if entry.fast:
        return "fast"
    return "general" if entry.billions else "unknown"


def _describe_download_state(entry: ModelEntry) -> str:
    if entry.has_weights:
        return "yes"
    return "partial" if entry.own_bytes else "no"


def _describe_model_size(entry: ModelEntry) -> str:
    """Return the size on disk, or an estimate of the download size if the weights are not downloaded."""
    if entry.has_weights:
        return _format_size(entry.own_bytes)
    if entry.billions:
        return "~" + _format_size(entry.billions * 1e9 * DOWNLOAD_BYTES_PER_PARAMETER)
    return ""


def _format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
