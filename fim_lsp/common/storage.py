"""The user's config, data and runtime directories."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_config_path, user_data_path

from fim_lsp.common.errors import UserError


def get_config_path() -> Path:
    return user_config_path("fim-lsp", appauthor=False) / "config.toml"


def get_data_directory() -> Path:
    return user_data_path("fim-lsp", appauthor=False)


def ensure_runtime_directory() -> Path:
    """Create and return a directory that only the user can access.

    It is not under the home directory, which may be on a network file system.
    """
    xdg_runtime_directory = os.environ.get("XDG_RUNTIME_DIR", "")
    parent = Path(xdg_runtime_directory if os.access(xdg_runtime_directory, os.W_OK) else tempfile.gettempdir())
    if sys.platform == "win32":  # Each Windows user has a separate temporary directory.
        (parent / "fim-lsp").mkdir(mode=0o700, exist_ok=True)
        return parent / "fim-lsp"
    directory = parent / f"fim-lsp-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    stat_result = directory.lstat()
    if stat_result.st_uid != os.getuid() or stat_result.st_mode & 0o077:
        raise UserError(
            f"{directory} is not private to you. Remove it, or set XDG_RUNTIME_DIR to a directory that you own."
        )
    return directory


def remove_directories(directories: Iterable[Path]) -> None:
    try:
        for directory in directories:
            shutil.rmtree(directory)
    except OSError as error:
        raise UserError(f"Cannot remove {error.filename}: {error.strerror}. Try `fim-lsp stop` first.") from error
