"""Decides which files may reach a model."""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG

from pathspec import GitIgnoreSpec

from fim_lsp.privacy.allowed_paths import is_allowed_path
from fim_lsp.privacy.secret_files import contains_private_key, contains_secret_manifest, is_data_file, is_secret_file

# On these platforms, file names are case-insensitive.
_fold_case = str.lower if sys.platform in ("darwin", "win32") else str


class ExclusionPolicy:
    """Decides for one file, by its path, its content and the `.fimignore` files in its ancestors."""

    def __init__(self, path: str, language_id: str = "") -> None:
        # A relative path names an unsaved buffer. For a symbolic link, both the link and its target are checked.
        paths = {os.path.normpath(path), os.path.realpath(path)} if os.path.isabs(path) else set()
        self._paths = paths
        self._has_secret_name = any(is_secret_file(name, language_id) for name in paths or [path])
        self._is_data_file = is_data_file(path, language_id)
        self._ignore_files = [entry for absolute_path in paths for entry in _iterate_fimignore_files(absolute_path)]

    def get_exclusion_reason(self, text: str = "") -> str | None:
        """Return why no model may read the file with content `text`, as a phrase to follow its name, or None."""
        cause = self._get_secret_cause(text)
        if cause and not (self._paths and all(map(is_allowed_path, self._paths))):
            override = " unless `allowed_paths` in your config file lists it" if self._paths else ""
            return f"may hold secrets ({cause}), so no model reads it{override}"
        for ignore_file, relative_path in self._ignore_files:
            try:
                patterns = load_ignore_patterns(ignore_file, strict=True)
                if patterns and patterns.match_file(_fold_case(relative_path)):
                    return f"is listed in {ignore_file}, so no model reads it"
            except (OSError, ValueError, re.error) as error:
                return f"may be listed in {ignore_file}, which cannot be read ({error}), so no model reads it"
        return None

    def _get_secret_cause(self, text: str) -> str | None:
        if self._has_secret_name:
            return "its path or language is that of a secret file"
        if contains_private_key(text):
            return "it contains a private key"
        if self._is_data_file and contains_secret_manifest(text):
            return "it declares a Kubernetes Secret"
        return None


def load_ignore_patterns(ignore_file: str, *, strict: bool) -> GitIgnoreSpec | None:
    """Return None if `ignore_file` does not exist. Unless `strict`, an invalid pattern is skipped, as in git."""
    try:
        file_stat = os.stat(ignore_file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not S_ISREG(file_stat.st_mode):  # Reading a link to a device might never finish.
        raise OSError("it is not a regular file")
    return _parse_ignore_file(ignore_file, strict, file_stat.st_mtime_ns, file_stat.st_size)


@lru_cache(256)
def _parse_ignore_file(ignore_file: str, strict: bool, mtime_ns: int, size: int) -> GitIgnoreSpec:
    """`mtime_ns` and `size` are only part of the cache key."""
    lines = Path(ignore_file).read_text("utf-8-sig", "strict" if strict else "replace").splitlines()
    return GitIgnoreSpec.from_lines(map(_fold_case, lines) if strict else filter(_is_valid_pattern, lines))


def _is_valid_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _iterate_fimignore_files(path: str) -> Iterator[tuple[str, str]]:
    """Yield the possible `.fimignore` of each ancestor of `path`, with `path` relative to that ancestor."""
    directory, relative_path = os.path.split(path)
    while True:
        yield os.path.join(directory, ".fimignore"), relative_path
        directory, component = os.path.split(directory)
        if not component:
            return
        relative_path = f"{component}/{relative_path}"
