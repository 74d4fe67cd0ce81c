"""The current settings, the engines that they select, and whether suggestions are enabled."""

import asyncio
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from lsprotocol import types

from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import get_config_path
from fim_lsp.completion.engine_config import build_engine_config, build_seq2seq_engine_config
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.adapter_assignments import get_assignments_path, resolve_adapter
from fim_lsp.config.settings import Settings, load_settings
from fim_lsp.engine.protocol import (
    Engine,
    EngineConfig,
    EngineFactory,
    EngineStatus,
    FailedStatus,
    ReadyStatus,
    UnloadedStatus,
)
from fim_lsp.lsp.engine_pool import EnginePool
from fim_lsp.lsp.log_handler import set_request_logging
from fim_lsp.lsp.status import StatusReporter
from fim_lsp.lsp.workspace import Buffer
from fim_lsp.models.progress import LoadingStatus
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.retrieval.project import ProjectRegistry


class Session:
    def __init__(
        self,
        flags: Mapping[str, str],
        start_engine: EngineFactory,
        status: StatusReporter,
        projects: ProjectRegistry,
        list_workspace_folders: Callable[[], list[str]],
    ) -> None:
        self._flags = flags
        self._status = status
        self._list_workspace_folders = list_workspace_folders
        self.projects = projects
        self.focused_buffer: Buffer | None = None
        # Called when the requests in progress can no longer finish soon, or at all.
        self.on_interruption: Callable[[], None] = lambda: None

        self.settings = Settings()
        self._editor_settings: Any = None
        self._settings_errors: list[str] = []
        self._watched_paths = get_config_path(), get_assignments_path()
        self._watched_mtimes: list[int | None] = []

        self._engine_pool = EnginePool(start_engine, self._on_engine_status)
        self._seq2seq_engine_pool = EnginePool(start_engine, self._on_seq2seq_engine_status)
        # The configs differ only in the adapter that is assigned to the buffer's workspace.
        self._engine_configs: WeakKeyDictionary[Buffer, EngineConfig | None] = WeakKeyDictionary()
        self._pipelines: WeakKeyDictionary[Buffer, CompletionPipeline] = WeakKeyDictionary()
        self._next_edit_engine: NextEditEngine | None = None
        self._is_seq2seq_available = False
        self._is_downloading = False

        self._snooze_timer: asyncio.TimerHandle | None = None
        self._snooze_end_time = ""

    def apply_settings(self, editor_settings: Any) -> None:
        """Reload the settings from the config file, `editor_settings` and the flags, and start or close engines."""
        self._watched_mtimes = self._read_watched_mtimes()
        self._editor_settings = editor_settings
        settings, errors = load_settings(editor=editor_settings, flags=self._flags)
        for error in errors:
            if error not in self._settings_errors:
                consequence = "It is ignored." if settings.enabled else "Suggestions are off."
                self._status.show_message(types.MessageType.Warning, f"{error} {consequence}")
        self._settings_errors = errors

        old_settings = self.settings
        old_configs = dict(self._engine_configs)
        self.settings = settings
        set_request_logging(settings.log_requests)
        self._engine_configs.update({buffer: self._resolve_engine_config(buffer.path) for buffer in old_configs})
        if settings != old_settings or dict(self._engine_configs) != old_configs:
            self.on_interruption()
            self._pipelines.clear()
            self._next_edit_engine = None
        self._status.report_disabled_reason(self._get_disabled_reason())
        self._update_engine_pools()

    def set_snooze(self, seconds: float) -> None:
        """Disable suggestions for `seconds`. Zero ends the current snooze."""
        if self._snooze_timer:
            self._snooze_timer.cancel()
        self._snooze_timer = None
        if seconds > 0:
            self._snooze_end_time = time.strftime("%H:%M", time.localtime(time.time() + seconds))
            self._snooze_timer = asyncio.get_running_loop().call_later(seconds, self.set_snooze, 0)
            self.on_interruption()
        self._status.report_disabled_reason(self._get_disabled_reason())

    def set_focus(self, buffer: Buffer | None) -> None:
        """Select the engine and report the status for `buffer`. Reload the settings if a watched file has changed."""
        self.focused_buffer = buffer
        if self._read_watched_mtimes() != self._watched_mtimes:
            self.apply_settings(self._editor_settings)
        disabled_reason = self._get_disabled_reason()
        self._status.report_disabled_reason(disabled_reason)
        if buffer and not disabled_reason:
            self._engine_pool.select_engine(self._get_engine_config(buffer))

    def get_completion_pipeline(self) -> CompletionPipeline | None:
        """Return the pipeline of the focused buffer, or None if suggestions are disabled for it."""
        buffer = self.focused_buffer
        if buffer is None:
            return None
        engine = self._get_engine()
        if engine is None:
            return None
        if buffer not in self._pipelines:
            project = self.projects.get_project(buffer.path)
            pipeline = CompletionPipeline(engine, self.settings, buffer.path, buffer.language_id, project, buffer)
            self._pipelines[buffer] = pipeline
        return self._pipelines[buffer]

    def get_next_edit_engine(self) -> NextEditEngine | None:
        """Return None if next-edit suggestions are disabled for the focused buffer."""
        engine = self._get_engine() if self.settings.follow_ups else None
        if engine is None:
            return None
        if self._next_edit_engine is None:
            seq2seq_engine = self._seq2seq_engine_pool.selected_engine if self._is_seq2seq_available else None
            self._next_edit_engine = NextEditEngine(engine, self.settings.follow_up_probability, seq2seq_engine)
        return self._next_edit_engine

    def is_language_enabled(self, buffer: Buffer) -> bool:
        for name in (buffer.language_id, buffer.language, "*"):
            if name in self.settings.languages:
                return self.settings.languages[name]
        return True

    def _update_engine_pools(self) -> None:
        if self.focused_buffer:
            config = self._get_engine_config(self.focused_buffer)
        else:
            # Until a buffer has the focus, assume the adapter of the first workspace folder.
            config = self._resolve_engine_config(next(iter(self._list_workspace_folders()), ""))
        self._engine_pool.close_engines_except([config, *self._engine_configs.values()])
        self._engine_pool.select_engine(config)

        seq2seq_config = build_seq2seq_engine_config(self.settings) if self.settings.enabled else None
        self._seq2seq_engine_pool.close_engines_except([seq2seq_config])
        self._seq2seq_engine_pool.select_engine(seq2seq_config)

    def _get_engine(self) -> Engine | None:
        # A request waits for the model to load, but not for a download, which can take minutes.
        if self._is_downloading or self._get_disabled_reason():
            return None
        return self._engine_pool.selected_engine

    def _get_engine_config(self, buffer: Buffer) -> EngineConfig | None:
        if buffer not in self._engine_configs:
            self._engine_configs[buffer] = self._resolve_engine_config(buffer.path)
        return self._engine_configs[buffer]

    def _resolve_engine_config(self, path: str) -> EngineConfig | None:
        settings = self.settings
        try:
            settings = resolve_adapter(path, settings)
        except UserError as error:
            self._status.show_warning_once(f"{error} The model runs without an adapter.")
        return build_engine_config(settings) if settings.enabled else None

    def _get_disabled_reason(self) -> str | None:
        buffer = self.focused_buffer
        if not self.settings.enabled:
            return "Suggestions are off."
        if self._snooze_timer:
            return f"Snoozed until {self._snooze_end_time}."
        if buffer is None:
            return None
        if not self.is_language_enabled(buffer):
            return f"Suggestions are off for {buffer.language_id or buffer.language}."
        exclusion_reason = buffer.get_exclusion_reason()
        return f"This file {exclusion_reason}." if exclusion_reason else None

    def _read_watched_mtimes(self) -> list[int | None]:
        return [_read_mtime(path) for path in self._watched_paths]

    def _on_engine_status(self, status: EngineStatus | None) -> None:
        self._next_edit_engine = None
        self._is_downloading = isinstance(status, LoadingStatus) and status.is_downloading
        if self._is_downloading:
            self.on_interruption()
        self._status.report_engine_status(status)

    def _on_seq2seq_engine_status(self, status: EngineStatus | None) -> None:
        # Until the seq2seq model is available, the completion model rewrites documentation.
        self._is_seq2seq_available = isinstance(status, ReadyStatus | UnloadedStatus)
        self._next_edit_engine = None
        if isinstance(status, FailedStatus):
            self._status.show_message(types.MessageType.Error, f"`prose_model`: {status.message}")


def _read_mtime(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
