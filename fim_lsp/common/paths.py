"""Repository roots and relative paths."""

import os
from functools import lru_cache
from pathlib import Path


def is_repository(directory: Path) -> bool:
    return os.path.exists(directory / ".git")


def list_ancestors_below_home(directory: Path) -> list[Path]:
    """Return `directory` and its parents, except the home directory and the parents of that.

    A dotfiles repository in the home directory is not a project.
    """
    home_directory = Path.home().resolve()
    return [ancestor for ancestor in (directory, *directory.parents) if not home_directory.is_relative_to(ancestor)]


def find_repository_root(directory: Path) -> Path | None:
    return next(filter(is_repository, list_ancestors_below_home(directory)), None)


def resolve_real_path(path: str) -> str:
    """Resolve the symlinks in an absolute `path`. Any other, such as an unsaved buffer's name, is returned as is."""
    return os.path.realpath(path) if os.path.isabs(path) else path


@lru_cache(256)
def get_relative_path(path: str, root: Path | None) -> str:
    """Return `path` relative to `root`, or only its file name if it is not under `root`."""
    full_path = Path(path)
    if root and full_path.is_relative_to(root):
        relative_path = full_path.relative_to(root).as_posix()
    else:
        relative_path = full_path.name
    return os.fsencode(relative_path).decode(errors="replace")
