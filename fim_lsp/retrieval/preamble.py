"""The project preamble (`.fimprimer`): committed text that starts every prompt in its project."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from fim_lsp.common.paths import find_repository_root
from fim_lsp.common.text import normalize_text
from fim_lsp.config.settings import get_settings_schema
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.prompt.token_budget import MAX_TOKEN_CHARACTERS, truncate_to_whole_lines
from fim_lsp.retrieval.similar_code import IDENTIFIER_PATTERN

PREAMBLE_FILE_NAME = ".fimprimer"
# The characters that are read beyond the token budget, to detect a private key that starts within it.
PRIVATE_KEY_LOOKAHEAD = 400


def read_preamble(root: Path, max_tokens: int, warn: Callable[[str], None]) -> str:
    """Return the first whole lines of the preamble of `root` that fit in `max_tokens`, or an empty string."""
    path = next(filter(os.path.isfile, _list_candidate_paths(root)), None)
    if path is None:
        return ""
    try:
        if path.is_symlink():
            raise ValueError("it is a symbolic link, which could point to any file")
        max_length = max_tokens * MAX_TOKEN_CHARACTERS + PRIVATE_KEY_LOOKAHEAD
        text = _read_file_start(path, path.stat().st_mtime_ns, max_length)
        if exclusion_reason := ExclusionPolicy(str(path)).get_exclusion_reason(text):
            raise ValueError(f"it {exclusion_reason}")
    except (OSError, ValueError) as error:
        warn(f"{path} is not used: {error}.")
        return ""
    text = text.rstrip() + "\n"
    truncated_text = truncate_to_whole_lines(max_tokens, text)
    if truncated_text != text:
        warn(f"{path} is longer than `primer_tokens`, which is {max_tokens}, so the remaining lines are ignored.")
    return truncated_text.lstrip("\n")


def read_full_preamble(root: Path) -> str:
    """Read the preamble with the largest allowed `primer_tokens`, without warnings."""
    return read_preamble(root, get_settings_schema()["primer_tokens"]["maximum"], warn=lambda _: None)


def get_preamble_lines(root: Path) -> set[str]:
    """Return the stripped lines that contain an identifier. An evaluation must skip them, as they are in the prompt."""
    return {line.strip() for line in read_full_preamble(root).split("\n") if IDENTIFIER_PATTERN.search(line)}


@lru_cache(16)
def _list_candidate_paths(root: Path) -> list[Path]:
    """Return the path in `root`, and then those in its ancestors within the same repository."""
    repository_root = find_repository_root(root) or root
    directories = (root, *root.parents)
    return [directory / PREAMBLE_FILE_NAME for directory in directories if directory.is_relative_to(repository_root)]


@lru_cache(8)
def _read_file_start(path: Path, mtime_ns: int, max_length: int) -> str:
    """`mtime_ns` is only part of the cache key."""
    with path.open(encoding="utf-8") as file:
        return normalize_text(file.read(max_length))
