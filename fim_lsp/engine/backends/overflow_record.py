"""Records, across engine processes, that a model overflowed in float16."""

from hashlib import sha256
from pathlib import Path

from fim_lsp.engine.protocol import EngineConfig


def get_overflow_record_path(config: EngineConfig, model: str) -> Path:
    """float16 is skipped for `model` with `config.adapter_path` while this file exists."""
    name = sha256(f"{model}\0{config.adapter_path}".encode()).hexdigest()[:12]
    return Path(config.cache_directory) / "float16-overflows" / name
