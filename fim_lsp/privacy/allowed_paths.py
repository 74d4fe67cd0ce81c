"""Secret files that the user's config file lets a model read."""

import glob
import os
import tomllib
from fnmatch import fnmatch
from functools import lru_cache
from typing import Any

from fim_lsp.common.storage import get_config_path

# Not a field of Settings, since a repository can set those through workspace-level editor settings.
ALLOWED_PATHS = "allowed_paths"


def load_allowed_paths() -> list[str]:
    """Return the config file's `allowed_paths`, or an empty list if it is invalid, which `load_settings` reports."""
    try:
        return _parse_allowed_paths(get_config_path().read_text("utf-8-sig"))
    except (OSError, ValueError):
        return []


@lru_cache(1)
def _parse_allowed_paths(config_text: str) -> list[str]:
    return validate_allowed_paths(tomllib.loads(config_text).get(ALLOWED_PATHS, []))


def validate_allowed_paths(value: Any) -> list[str]:
    if isinstance(value, list) and all(isinstance(path, str) and "\0" not in path for path in value):
        paths = [os.path.normpath(os.path.expanduser(path)) for path in value]
        if all(map(os.path.isabs, paths)):
            return paths
    raise ValueError(f"it is {value!r}, but must be a list of paths that start with / or ~")


def is_allowed_path(path: str) -> bool:
    """A pattern names a file or a directory. One that passes through a link also matches the link's target."""
    patterns = [variant for pattern in load_allowed_paths() for variant in (pattern, os.path.realpath(pattern))]
    # Brackets may be part of a directory's name, as in `app/[id]`.
    patterns += [glob.escape(pattern) for pattern in patterns]
    return any(fnmatch(path, pattern) or fnmatch(path, os.path.join(pattern, "*")) for pattern in patterns)
