"""Creates the local or the remote engine, according to an EngineConfig."""

from collections.abc import Callable

from fim_lsp.engine.daemon.client import DaemonClient
from fim_lsp.engine.protocol import Engine, EngineConfig, EngineStatus


def start_engine(config: EngineConfig, on_status: Callable[[EngineStatus], None]) -> Engine:
    if config.remote is None:
        return DaemonClient(config, on_status)
    # Imported here, so that a language server with a local engine loads no tokenizer and no HTTP client.
    from fim_lsp.engine.remote.client import RemoteEngine

    return RemoteEngine(config, config.remote, on_status)
