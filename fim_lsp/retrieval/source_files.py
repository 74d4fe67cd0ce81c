"""Lists and reads the files on disk that a model may read as context."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG

from fim_lsp.common.paths import is_repository
from fim_lsp.common.text import normalize_text
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.git_ignore import GitIgnoreMatcher
from fim_lsp.privacy.secret_files import contains_private_key
from fim_lsp.syntax.languages import PLAIN_TEXT, Language, detect_language

MAX_FILE_BYTES = 500_000
NON_CODE_LANGUAGES = {PLAIN_TEXT.name, "markdown", "json", "yaml", "toml"}
SKIPPED_DIRECTORIES = {"node_modules", "site-packages", "vendor", "third_party", "build", "dist"}

# The sum of ctime and mtime, and the size in bytes. It changes whenever the file does.
FileFingerprint = tuple[int, int]

# Cached, because the files of a prompt are checked again at each request.
_get_exclusion_policy = lru_cache(256)(ExclusionPolicy)


def iterate_source_files(root: Path) -> Iterator[tuple[str, FileFingerprint]]:
    """Yield the real path and fingerprint of each source file under `root`, in a deterministic order.

    A nested repository is skipped, because it is another project. Symbolic links are not followed: a target is
    either outside `root` or yielded under its own path.
    """
    pending_directories = [os.path.realpath(root)]
    while pending_directories:
        directory = pending_directories.pop()
        with suppress(OSError), os.scandir(directory) as entries:
            ignore_matcher = GitIgnoreMatcher(directory)
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    if _is_source_directory(entry, ignore_matcher):
                        pending_directories.append(entry.path)
                elif _is_source_file_name(entry.name, ignore_matcher):
                    fingerprint = _read_fingerprint(entry.path)
                    if fingerprint and not _is_excluded(entry.path):
                        yield entry.path, fingerprint


def is_code(language: Language) -> bool:
    return language.name not in NON_CODE_LANGUAGES


def read_source(path: str) -> str:
    """Return the normalized text of `path`. It is empty if the file is missing, too large, a link or excluded."""
    fingerprint = _read_fingerprint(path)
    if fingerprint is None or _is_excluded(path):
        return ""
    return _read_text_cached(path, fingerprint)


def is_utf8(path: str, text: str) -> bool:
    """`text` is `read_source(path)`, which decodes invalid bytes as U+FFFD. A valid file may contain U+FFFD too."""
    if "\ufffd" not in text:
        return True
    with suppress(OSError, UnicodeDecodeError):
        return bool(Path(path).read_text("utf-8"))
    return False


def _is_source_directory(entry: os.DirEntry[str], ignore_matcher: GitIgnoreMatcher) -> bool:
    return (
        entry.name not in SKIPPED_DIRECTORIES
        and _is_visible_name(entry.name)
        and not ignore_matcher.is_ignored(entry.name + "/")
        and not is_repository(Path(entry.path))
    )


def _is_source_file_name(name: str, ignore_matcher: GitIgnoreMatcher) -> bool:
    return is_code(detect_language(name)) and _is_visible_name(name) and not ignore_matcher.is_ignored(name)


def _is_visible_name(name: str) -> bool:
    """Return False for a dotfile, and for a name with undecodable or unprintable characters."""
    return not name.startswith(".") and name.isprintable()


def _is_excluded(path: str) -> bool:
    return bool(_get_exclusion_policy(path).get_exclusion_reason())


def _read_fingerprint(path: str) -> FileFingerprint | None:
    """Return None unless `path` is a regular file of at most `MAX_FILE_BYTES`."""
    try:
        file_stat = os.lstat(path)
    except OSError:
        return None
    if not S_ISREG(file_stat.st_mode) or file_stat.st_size > MAX_FILE_BYTES:
        return None
    return file_stat.st_ctime_ns + file_stat.st_mtime_ns, file_stat.st_size


@lru_cache(64)
def _read_text_cached(path: str, fingerprint: FileFingerprint) -> str:
    """`fingerprint` is only part of the cache key."""
    try:
        text = normalize_text(Path(path).read_text("utf-8", errors="replace"))
    except OSError:
        return ""
    return "" if contains_private_key(text) else text
