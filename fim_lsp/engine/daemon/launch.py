"""Connects to the daemon, and starts it if it is not running."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge

from msgspec import DecodeError, json

from fim_lsp.common.errors import UserError
from fim_lsp.engine.daemon.address import DaemonAddress
from fim_lsp.engine.daemon.watchdog import get_hang_timeout, wait_for_message
from fim_lsp.engine.protocol import EngineConfig

# -P keeps the working directory off the import path.
DAEMON_COMMAND = (sys.executable, "-P", "-m", "fim_lsp.engine.daemon.server")
DAEMON_ENVIRONMENT = {
    "TOKENIZERS_PARALLELISM": "false",
    # The threads of NumPy's BLAS would busy-wait and compete with the backend's thread pool.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc: return the large allocations of model loading to the OS, and keep the small ones that every step reuses.
    "MALLOC_MMAP_THRESHOLD_": "4000000",
    "MALLOC_TRIM_THRESHOLD_": "32000000",
}
START_TIMEOUT_SECONDS = 30
MAX_LOG_BYTES = 2**20
MIN_RESPAWN_INTERVAL_SECONDS = 0.5
POLL_INTERVAL_SECONDS = 0.01


@dataclass(frozen=True)
class DaemonConnection:
    connection: Connection
    address: DaemonAddress
    pid: int


def connect_to_daemon(config: EngineConfig, on_hang: Callable[[int], None]) -> tuple[DaemonConnection, bytes]:
    """Block until connected. Return the connection and the daemon's first message.

    A hung daemon is killed and replaced, once. `on_hang` is then called with the timeout in seconds that it exceeded.
    """
    address = DaemonAddress.from_config(config)
    started_at = time.monotonic()
    process = None
    spawned_at = 0.0
    has_killed_daemon = False
    while time.monotonic() - started_at < START_TIMEOUT_SECONDS:
        # These errors mean that there is no daemon, or that it was killed, is starting or is exiting.
        with suppress(OSError, EOFError, DecodeError, AuthenticationError):
            info = address.read_info()
            connection = Client(address.socket_path)
            timeout_seconds = get_hang_timeout(is_loading=not info.model)
            if wait_for_message(connection, timeout_seconds):
                answer_challenge(connection, info.secret)
                deliver_challenge(connection, info.secret)
                return DaemonConnection(connection, address, info.pid), connection.recv_bytes()
            if has_killed_daemon:
                break
            has_killed_daemon = True
            address.kill_daemon(info.pid)
            on_hang(timeout_seconds)
            started_at = time.monotonic()

        exit_code = process.returncode if process else None
        if exit_code is not None and exit_code > 0:
            raise UserError(
                f"The engine does not start: {_read_last_log_line(address)}. Its log is {address.log_path}."
            )
        # The process was killed, or it exited with 0 because another daemon held the lock.
        should_respawn = exit_code is not None and time.monotonic() - spawned_at > MIN_RESPAWN_INTERVAL_SECONDS
        if process is None or should_respawn:
            process = _spawn_daemon(address, config)
            spawned_at = time.monotonic()
        time.sleep(POLL_INTERVAL_SECONDS)
    raise UserError(
        f"The engine does not accept connections. Its log is {address.log_path}. The next request tries again."
    )


def _spawn_daemon(address: DaemonAddress, config: EngineConfig) -> "subprocess.Popen[bytes]":
    # Append, so that the log still explains why the previous daemon ended.
    with address.log_path.open("ab") as log_file:
        if log_file.tell() > MAX_LOG_BYTES:
            log_file.truncate(0)
        process = subprocess.Popen(
            [*DAEMON_COMMAND, address.name, json.encode(config).decode()],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            cwd=address.directory,
            env=DAEMON_ENVIRONMENT | os.environ,
            # The daemon must outlive this client, and not receive its Ctrl-C.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    # Reaps the process and sets its `returncode`.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def _read_last_log_line(address: DaemonAddress) -> str:
    return address.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
