"""Reads the added lines and the file revisions of a project's commits from git."""

import os
import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fim_lsp.common.text import normalize_text
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.redaction import redact_cross_file_secrets
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.retrieval.source_files import MAX_FILE_BYTES, SKIPPED_DIRECTORIES, is_code
from fim_lsp.syntax.languages import detect_language

MAX_COMMITS_FOR_ADDITIONS = 1500
MAX_COMMITS_FOR_REVISIONS = 10_000
# Prevents one project-wide commit from dominating the sample.
MAX_FILES_PER_COMMIT = 3

# The repository's own config must not be able to run a program, or to fetch missing objects from a remote.
_OFFLINE_ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
_GIT_COMMAND = ["git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false", "-c", "log.showSignature=false"]
_LOG_ARGUMENTS = ["log", "--no-ext-diff", "--no-textconv", "--no-color", "--no-merges", "--no-prefix", "--relative"]
# Matches a file header (group 1: the path) or a hunk (group 2: its added lines) in a diff with no context lines.
_HEADER_OR_HUNK_PATTERN = re.compile(r"^\+\+\+ (.*?)\t?$|^@@.*\n(?:[-\\].*\n)*((?:\+.*\n)+)", re.MULTILINE)
# Matches a modified regular file in `git log --raw`. The groups are the old blob id, the new blob id and the path.
_MODIFIED_FILE_PATTERN = re.compile(r"^:100\d+ 100\d+ (\w+) (\w+) M\t(.*)", re.MULTILINE)


class FileRevision(NamedTuple):
    path: str
    old_text: str
    new_text: str


def iterate_commit_additions(directory: Path) -> Iterator[list[Snippet]]:
    """Yield one list per commit, with a snippet for each contiguous range of added lines."""
    log = _run_git(directory, *_LOG_ARGUMENTS, "-U0", "--format=%x00", f"-{MAX_COMMITS_FOR_ADDITIONS}", "--", ".")
    for commit_diff in log.split("\0\n"):
        path = ""
        additions = []
        for relative_path, added_lines in _HEADER_OR_HUNK_PATTERN.findall(commit_diff):
            if relative_path:
                path = str(directory / relative_path)
            if added_lines:
                additions.append(Snippet(path, re.sub(r"(?m)^\+", "", added_lines)))
        yield additions


def iterate_file_revisions(directory: Path, rng: random.Random) -> Iterator[FileRevision]:
    """Yield the redacted text of code and Markdown files before and after a commit, in random order.

    Files that the exclusion policy rejects are skipped.
    """
    log_options = ["--raw", "--no-abbrev", "--no-renames", "--format=%x00", f"-{MAX_COMMITS_FOR_REVISIONS}"]
    log = _run_git(directory, *_LOG_ARGUMENTS, *log_options)
    modifications = []
    for commit_entry in log.split("\0\n"):
        commit_modifications = [
            (old_blob_id, new_blob_id, relative_path)
            for old_blob_id, new_blob_id, relative_path in _MODIFIED_FILE_PATTERN.findall(commit_entry)
            if _is_eligible_path(Path(relative_path))
        ]
        modifications += rng.sample(commit_modifications, min(len(commit_modifications), MAX_FILES_PER_COMMIT))
    for old_blob_id, new_blob_id, relative_path in rng.sample(modifications, len(modifications)):
        old_text = _read_blob(directory, old_blob_id)
        new_text = _read_blob(directory, new_blob_id)
        if max(len(old_text), len(new_text)) > MAX_FILE_BYTES:
            continue
        path = str(directory / relative_path)
        if not ExclusionPolicy(path).get_exclusion_reason(old_text + new_text):
            yield FileRevision(path, redact_cross_file_secrets(old_text), redact_cross_file_secrets(new_text))


def _is_eligible_path(path: Path) -> bool:
    language = detect_language(path.name)
    return (is_code(language) or language.name == "markdown") and SKIPPED_DIRECTORIES.isdisjoint(path.parts)


def _read_blob(directory: Path, blob_id: str) -> str:
    return normalize_text(_run_git(directory, "cat-file", "blob", blob_id))


def _run_git(directory: Path, *arguments: str) -> str:
    """Return stdout with LF line endings, or "" if git is not installed or `directory` is not in a repository."""
    try:
        return subprocess.run(
            [*_GIT_COMMAND, *arguments],
            cwd=directory,
            env=os.environ | _OFFLINE_ENVIRONMENT,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        ).stdout
    except FileNotFoundError:
        return ""
