"""A project's context sources: its files (with the editor's text for open ones), index, recent edits and preamble."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from fim_lsp.common.paths import is_repository, list_ancestors_below_home, resolve_real_path
from fim_lsp.common.warn_once import WarningDeduplicator
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.git_ignore import is_git_ignored
from fim_lsp.privacy.redaction import (
    EMPTY_REDACTED_TEXT,
    RedactedText,
    redact_cross_file_secrets,
)
from fim_lsp.retrieval.bm25_index import Bm25Index
from fim_lsp.retrieval.preamble import read_preamble
from fim_lsp.retrieval.snippet_packer import Snippet
from fim_lsp.retrieval.source_files import MAX_FILE_BYTES, is_code, read_source
from fim_lsp.syntax.languages import detect_language

MAX_CACHED_PROJECTS = 6
MAX_RECENT_EDITS = 12
MAX_EDIT_LINES = 6

# Cached, because the files of a prompt are read again at each request.
_redact_cached = lru_cache(64)(redact_cross_file_secrets)


class OpenFile(Protocol):
    @property
    def real_path(self) -> str: ...

    @property
    def text(self) -> str: ...

    @property
    def language_group(self) -> str: ...

    @property
    def exclusion_policy(self) -> ExclusionPolicy: ...


class Project:
    """If `root` is None, the project consists of the open files that belong to no other project."""

    def __init__(
        self,
        root: Path | None,
        list_open_files: Callable[[], list[OpenFile]],
        warn: Callable[[str], None],
        preamble_override: str = "",
    ) -> None:
        """`list_open_files` returns the most recently used first. `preamble_override` replaces the preamble file."""
        self.root = root
        self.list_open_files = list_open_files
        self._warn_once = WarningDeduplicator(warn).warn_once
        self._preamble_override = preamble_override
        self.index = Bm25Index(root, warn) if root else None
        # Most recent first.
        self.recent_edits: deque[Snippet] = deque(maxlen=MAX_RECENT_EDITS)

    def wait_until_indexed(self, timeout_seconds: float | None = None) -> "Project":
        """Wait for the first scan, so that a command's output is deterministic. Return `self`."""
        if self.index and not self.index.is_complete:
            self.index.wait_for_scan(timeout_seconds)
        return self

    def read_redacted_text(self, path: str, language_group: str) -> RedactedText:
        """Return an empty string if `path` may not be read as context for a file of `language_group`."""
        return _redact_cached(self._read_unredacted_text(path, language_group))

    def get_preamble(self, max_tokens: int) -> RedactedText:
        """Return the redacted preamble, or an empty string."""
        if not (self.root and max_tokens):
            return EMPTY_REDACTED_TEXT
        return _redact_cached(self._preamble_override or read_preamble(self.root, max_tokens, self._warn_once))

    def _read_unredacted_text(self, path: str, language_group: str) -> str:
        # As in the index, a hidden file such as .bashrc provides no context.
        if os.path.basename(path).startswith(".") or is_git_ignored(path) or resolve_real_path(path) != path:
            return ""
        open_file = next((file for file in self.list_open_files() if file.real_path == path), None)
        if open_file is None:
            is_in_project = self.root is not None and path.startswith(os.path.join(self.root, ""))
            language = detect_language(path)
            is_readable = is_in_project and is_code(language) and language.language_group == language_group
            return read_source(path) if is_readable else ""
        is_readable = (
            open_file.language_group == language_group
            and len(open_file.text) <= MAX_FILE_BYTES
            and not open_file.exclusion_policy.get_exclusion_reason(open_file.text)
        )
        return open_file.text if is_readable else ""


class ProjectRegistry:
    """Maps a file path to its project, and creates projects on demand."""

    def __init__(
        self,
        list_workspace_folders: Callable[[], Iterable[str]] = tuple,
        list_open_files: Callable[[], Iterable[OpenFile]] = tuple,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._list_workspace_folders = list_workspace_folders
        self._list_open_files = list_open_files
        self._on_warning = warn
        # A project stays alive while a document references it, or while it is in the LRU cache.
        self._live_projects: WeakValueDictionary[Path | None, Project] = WeakValueDictionary()
        self._get_project_cached = lru_cache(MAX_CACHED_PROJECTS)(self._get_or_create_project)

    def get_project(self, path: str) -> Project:
        return self._get_project_cached(self._find_root(path))

    def _get_or_create_project(self, root: Path | None) -> Project:
        def list_project_files() -> list[OpenFile]:
            return [file for file in self._list_open_files() if self._find_root(file.real_path) == root]

        project = self._live_projects.get(root)
        if project is None:
            project = Project(root, list_project_files, self._on_warning)
            self._live_projects[root] = project
        return project

    def _find_root(self, path: str) -> Path | None:
        return _find_nearest_root(path, frozenset(self._list_workspace_folders()))


@lru_cache(1024)
def _find_nearest_root(path: str, workspace_folders: frozenset[str]) -> Path | None:
    """Return the nearest ancestor that is a workspace folder or a repository. The home directory never counts."""
    if not os.path.isabs(path):
        return None
    workspace_roots = {Path(directory).resolve() for directory in workspace_folders}
    for ancestor in list_ancestors_below_home(Path(resolve_real_path(path)).parent):
        if ancestor in workspace_roots or is_repository(ancestor):
            return ancestor
    return None
