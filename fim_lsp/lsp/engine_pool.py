"""The engines of one server: one for each adapter that its documents use."""

import asyncio
from collections.abc import Callable, Collection

from fim_lsp.engine.protocol import Engine, EngineConfig, EngineFactory, EngineStatus


class EnginePool:
    """Engines by config. `on_status` receives the status of the selected engine only."""

    def __init__(self, start_engine: EngineFactory, on_status: Callable[[EngineStatus | None], None]) -> None:
        self._start_engine = start_engine
        self._on_status = on_status
        self._engines: dict[EngineConfig, Engine] = {}
        self._statuses: dict[EngineConfig, EngineStatus] = {}
        self._selected_config: EngineConfig | None = None
        self._close_tasks: set[asyncio.Task[None]] = set()

    @property
    def selected_engine(self) -> Engine | None:
        return self._engines.get(self._selected_config) if self._selected_config else None

    def select_engine(self, config: EngineConfig | None) -> None:
        """Select the engine for `config`, and start it if necessary. None selects no engine."""
        if config == self._selected_config:
            return
        self._selected_config = config
        self._on_status(self._statuses.get(config) if config else None)
        if config and config not in self._engines:
            self._engines[config] = self._start_engine(config, lambda status: self._record_status(config, status))

    def close_engines_except(self, retained_configs: Collection[EngineConfig | None]) -> None:
        for config in self._engines.keys() - retained_configs:
            self._statuses.pop(config, None)
            task = asyncio.create_task(self._engines.pop(config).close())
            self._close_tasks.add(task)
            task.add_done_callback(self._close_tasks.discard)

    def _record_status(self, config: EngineConfig, status: EngineStatus) -> None:
        self._statuses[config] = status
        if config == self._selected_config:
            self._on_status(status)
