"""Locates a model's weight files and their converted copies."""

import json
from hashlib import sha256
from pathlib import Path


def list_weight_files(model_directory: Path) -> list[Path]:
    index_path = model_directory / "model.safetensors.index.json"
    if not index_path.exists():
        return [model_directory / "model.safetensors"]
    weight_map = json.loads(index_path.read_bytes())["weight_map"]
    return [model_directory / name for name in sorted(set(weight_map.values()))]


def get_converted_name_prefix(source_directory: Path) -> str:
    """Return the name prefix of the converted copies of the model or adapter in `source_directory`."""
    return sha256(bytes(source_directory)).hexdigest()[:12]


def list_converted_directories(source_directory: Path, cache_directory: Path) -> list[Path]:
    return list((cache_directory / "weights").glob(f"{get_converted_name_prefix(source_directory)}-*"))
