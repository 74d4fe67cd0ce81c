"""The training corpus: source files that the exclusion policy allows, deduplicated, with a held-out split by file."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from fim_lsp.common.errors import UserError
from fim_lsp.config.adapter_assignments import find_workspace_root
from fim_lsp.privacy.redaction import RedactedText, redact_cross_file_secrets
from fim_lsp.retrieval.source_files import is_utf8, iterate_source_files, read_source

# Once the corpus reaches this size, the remaining files of the shuffled order are excluded.
MAX_CORPUS_CHARACTERS = 200_000_000
# A file with a longer line is assumed to be generated.
MAX_LINE_CHARACTERS = 1000
# A file is a duplicate if this fraction of its lines occurs in files that are already included.
DUPLICATE_LINE_FRACTION = 0.85
# Duplicate detection ignores lines with at most this many non-whitespace characters.
MAX_IGNORED_LINE_CHARACTERS = 12
HELD_OUT_FRACTION = 0.2
MAX_HELD_OUT_FILES = 200


@dataclass(frozen=True)
class Corpus:
    # The character count of each file by path, in shuffled order.
    files: dict[str, int]
    # Paths by exclusion reason.
    excluded_files: dict[str, list[str]]

    @classmethod
    def from_directories(cls, directories: list[Path], seed: int) -> "Corpus":
        files: dict[str, int] = {}
        excluded_files: dict[str, list[str]] = {}
        seen_line_hashes: set[int] = set()
        remaining_character_count = MAX_CORPUS_CHARACTERS
        for path in _iterate_shuffled_paths(directories, seed):
            if remaining_character_count <= 0:
                excluded_files.setdefault("over the corpus limit of 200 MB", []).append(path)
                continue
            text = read_training_text(path)
            line_hashes = _hash_lines(text)
            if reason := _get_content_exclusion_reason(path, text):
                excluded_files.setdefault(reason, []).append(path)
            elif _is_duplicate(line_hashes, seen_line_hashes):
                excluded_files.setdefault("as a duplicate", []).append(path)
            elif text.strip():
                files[path] = len(text)
                remaining_character_count -= len(text)
                seen_line_hashes |= line_hashes
        if not files:
            raise UserError(
                f"There are no source files in {', '.join(map(str, directories))} that a model may read."
                + _format_exclusions(excluded_files)
            )
        return cls(files, excluded_files)

    def split_held_out(self) -> tuple[list[str], list[str]]:
        """Return the training paths and the held-out paths.

        The last files are held out. Each file was compared with those before it, so no held-out file duplicates a
        training file.
        """
        paths = list(self.files)
        if len(paths) < 2:
            raise UserError(f"There is only one source file, {paths[0]}. A second is required for the held-out set.")
        held_out_count = min(MAX_HELD_OUT_FILES, math.ceil(HELD_OUT_FRACTION * len(paths)))
        return paths[:-held_out_count], paths[-held_out_count:]

    def __str__(self) -> str:
        kilobytes = sum(self.files.values()) / 1e3
        return f"Using {len(self.files)} source files, {kilobytes:,.0f} kB.{_format_exclusions(self.excluded_files)}"


def read_training_text(path: str) -> RedactedText:
    """Return the text of `path` with secrets redacted."""
    return redact_cross_file_secrets(read_source(path))


def _format_exclusions(excluded_files: dict[str, list[str]]) -> str:
    """Return one line per exclusion reason, each preceded by a newline."""
    text = ""
    for reason, (first_path, *other_paths) in excluded_files.items():
        text += f"\nExcluded, {reason}: {first_path}"
        if other_paths:
            text += f" and {len(other_paths)} more"
    return text


def _iterate_shuffled_paths(directories: list[Path], seed: int) -> Iterator[str]:
    """Order the files by a hash of `seed` and their workspace-relative path.

    Most files then stay in the same split when other files are added or removed.
    """
    workspace_roots = {directory: find_workspace_root(directory) for directory in directories}
    relative_paths = {
        path: Path(os.path.relpath(path, workspace_root)).as_posix()
        for directory, workspace_root in workspace_roots.items()
        for path, _ in iterate_source_files(directory)
    }
    return iter(sorted(relative_paths, key=lambda path: sha256(f"{seed} {relative_paths[path]}".encode()).digest()))


def _hash_lines(text: str) -> set[int]:
    """Hash each long line of `text`, ignoring whitespace. If there is no long line, hash the entire text."""
    lines = ["".join(line.split()) for line in text.split("\n")]
    return {hash(line) for line in lines if len(line) > MAX_IGNORED_LINE_CHARACTERS} or {hash("".join(lines))}


def _get_content_exclusion_reason(path: str, text: str) -> str | None:
    if not is_utf8(path, text):
        return "not in UTF-8"
    if "\0" in text:
        return "with null bytes"
    if max(map(len, text.split("\n"))) > MAX_LINE_CHARACTERS:
        return f"with a line of over {MAX_LINE_CHARACTERS} characters"
    return None


def _is_duplicate(line_hashes: set[int], seen_line_hashes: set[int]) -> bool:
    return len(line_hashes & seen_line_hashes) >= DUPLICATE_LINE_FRACTION * len(line_hashes)
