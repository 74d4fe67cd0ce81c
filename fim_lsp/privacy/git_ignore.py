"""Evaluates git's ignore rules. Git is not run in a repository, because a repository's config can make it run code."""

import os
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from fim_lsp.common.paths import find_repository_root, is_repository, list_ancestors_below_home
from fim_lsp.privacy.exclusion_policy import load_ignore_patterns
from fim_lsp.privacy.global_git_ignore import get_global_ignore_path, get_repository_ignore_path


def is_git_ignored(path: str) -> bool:
    """Return False for a relative `path`, which names an unsaved buffer."""
    directory, name = os.path.split(path)
    return os.path.isabs(path) and GitIgnoreMatcher(directory).is_ignored(name)


class GitIgnoreMatcher:
    """The ignore rules for the entries of one directory. If an ignore file is unreadable, every entry is ignored."""

    def __init__(self, directory: str) -> None:
        try:
            ignore_files = _list_ignore_files(directory)
            # Unlike in git, a repository's core.excludesFile adds to the global file and cannot replace it.
            configured_paths = [get_global_ignore_path()]
            if repository := _find_repository(directory):
                configured_paths.append(get_repository_ignore_path(str(repository)))
            # Their patterns are relative to the top directory and have the lowest precedence. One may be /dev/null.
            top_prefix = ignore_files[-1][1] if ignore_files else ""
            configured_files = [(path, top_prefix) for path in configured_paths if os.path.isfile(path)]
            specs = [
                (load_ignore_patterns(path, strict=False), prefix) for path, prefix in ignore_files + configured_files
            ]
        except OSError:
            specs = [(GitIgnoreSpec.from_lines(["*"]), "")]
        self._specs = [(patterns, prefix) for patterns, prefix in specs if patterns]

    def is_ignored(self, name: str) -> bool:
        """`name` ends with a slash for a directory. The nearest ignore file with a matching pattern decides."""
        for patterns, prefix in self._specs:
            is_ignored = patterns.check_file(prefix + name).include
            if is_ignored is not None:
                return is_ignored
        return False


@lru_cache(256)
def _find_repository(directory: str) -> Path | None:
    return find_repository_root(Path(directory))


@lru_cache(256)
def _list_ignore_files(directory: str) -> list[tuple[str, str]]:
    """Return the possible ignore files, nearest first, each with the relative path from its base to `directory`."""
    ignore_files = []
    prefix = ""
    for ancestor in list_ancestors_below_home(Path(directory)):
        ignore_files.append((str(ancestor / ".gitignore"), prefix))
        if is_repository(ancestor):
            ignore_files.append((str(ancestor / ".git/info/exclude"), prefix))
            break
        prefix = f"{ancestor.name}/{prefix}"
    return ignore_files
