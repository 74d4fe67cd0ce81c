"""The ignore files that git's config names: the global one, and a repository's own."""

import os
import subprocess
from functools import lru_cache

GIT_TIMEOUT_SECONDS = 5


def get_global_ignore_path() -> str:
    """Return `core.excludesFile`, or else git's default. Git runs again only when the user's git config changes."""
    home = os.path.expanduser("~")
    directory = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.join(home, ".config"), "git")
    user_config = os.environ.get("GIT_CONFIG_GLOBAL") or os.path.join(home, ".gitconfig")
    configs = filter(os.path.exists, (user_config, os.path.join(directory, "config")))
    fingerprint = tuple((path, os.path.getmtime(path)) for path in configs)
    return _read_excludes_file(fingerprint) or os.path.join(directory, "ignore")


def get_repository_ignore_path(repository: str) -> str:
    """`core.excludesFile` in the `.git/config` of `repository`, or an empty string. Includes are not followed."""
    config = os.path.join(repository, ".git", "config")
    if not os.path.isfile(config):
        return ""
    path = _read_excludes_file(((config, os.path.getmtime(config)),), "--file", config)
    return path and os.path.join(repository, path)


@lru_cache(32)
def _read_excludes_file(fingerprint: tuple[tuple[str, float], ...], *options: str) -> str:
    try:
        result = subprocess.run(
            ["git", "config", *options, "--null", "--path", "--get", "core.excludesFile"],
            # With this GIT_DIR, git finds no repository and applies no repository's config: `--file` only parses.
            env=os.environ | {"GIT_DIR": os.devnull},
            cwd=os.path.abspath(os.sep),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_TIMEOUT_SECONDS,
        )
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(result.stdout.removesuffix(b"\0"))
