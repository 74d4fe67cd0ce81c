"""Helpers that the commands share: validated settings and input, and an engine that reports progress on stderr."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

from fim_lsp.common.errors import UserError
from fim_lsp.common.limits import MAX_TEXT_BYTES, TOO_LARGE_MESSAGE
from fim_lsp.completion.engine_config import build_engine_config, build_seq2seq_engine_config
from fim_lsp.config.settings import Settings, load_settings
from fim_lsp.engine.factory import start_engine
from fim_lsp.engine.protocol import Engine, EngineConfig, EngineStatus
from fim_lsp.models.progress import LoadingStatus

CLEAR_LINE = "\r\033[K"


def load_strict_settings(flags: Mapping[str, str]) -> Settings:
    """Load the settings with `flags` applied. Unlike `load_settings`, raise `UserError` if any is invalid."""
    settings, errors = load_settings(flags=flags)
    if errors:
        raise UserError("\n".join(errors))
    # A bare name is always a hub id. If a directory has that name, the user probably meant the directory.
    model_name = flags.get("model", "")
    if model_name and "/" not in model_name and model_name == settings.model and Path(model_name).is_dir():
        print_warning(f"--model {model_name} is interpreted as a hub id. For the directory, pass ./{model_name}")
    return settings


def load_versus_settings(options: Namespace) -> Settings:
    """Load the settings with the `--versus` overrides applied."""
    return load_strict_settings(options.flags | dict(map(_parse_setting_override, options.versus)))


def _parse_setting_override(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise UserError(f"--versus is {text!r}, but must be SETTING=VALUE, such as layout=psm.")
    return name.replace("-", "_").replace("engine_", "engine."), value


def print_warning(message: str) -> None:
    print(message, file=sys.stderr)


def validate_directories(directories: list[Path]) -> None:
    for directory in directories:
        if not directory.is_dir():
            raise UserError(f"{directory} is not a directory.")


def validate_sample_count(sample_count: int) -> None:
    if sample_count < 1:
        raise UserError(f"--sample is {sample_count}, but must be 1 or more.")


def read_text_file(path: str, *, verbatim: bool = False) -> str:
    """Read a UTF-8 file. Unless `verbatim` is true, convert line endings to LF and remove the BOM."""
    encoding = "utf-8" if verbatim else "utf-8-sig"
    newline = "" if verbatim else None
    try:
        with open(path, encoding=encoding, newline=newline) as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}.") from error
    if len(text) > MAX_TEXT_BYTES:
        raise UserError(f"{path} {TOO_LARGE_MESSAGE}.")
    return text


def open_engine(settings: Settings) -> AbstractAsyncContextManager[Engine]:
    return _open_engine_with_config(build_engine_config(settings))


def open_seq2seq_engine(settings: Settings) -> AbstractAsyncContextManager[Engine | None]:
    """Open the engine for `prose_model`. The context manager yields None if there is no such engine."""
    config = build_seq2seq_engine_config(settings)
    return _open_engine_with_config(config) if config else nullcontext()


@asynccontextmanager
async def _open_engine_with_config(config: EngineConfig) -> AsyncIterator[Engine]:
    engine = start_engine(config, print_engine_status)
    try:
        yield engine
    finally:
        await engine.close(keep_alive=True)


def print_engine_status(status: EngineStatus | None) -> None:
    """On a terminal, show loading progress on one line, which any other `status` clears. Else log only downloads."""
    if sys.stderr.isatty():
        message = status.message if isinstance(status, LoadingStatus) else ""
        print(CLEAR_LINE + message, end="", file=sys.stderr, flush=True)
    elif isinstance(status, LoadingStatus) and status.is_downloading and status.percent is None:
        print(status.message, file=sys.stderr)
