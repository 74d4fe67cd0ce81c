"""Daemon discovery. The process that holds an address's lock owns its socket and its info file."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import psutil
from filelock import FileLock, Timeout
from msgspec import DecodeError, Struct, json

from fim_lsp import __version__
from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import ensure_runtime_directory
from fim_lsp.engine.protocol import EngineConfig

STOP_TIMEOUT_SECONDS = 10
STOP_POLL_INTERVAL_SECONDS = 0.02

PACKAGE_DIRECTORY = Path(__file__).parents[2]
# The subpackages that the daemon imports. Their source code is part of its identity.
DAEMON_SUBPACKAGES = ("common", "engine", "models")
# The modules that define the structs in IPC messages.
PROTOCOL_FILES = ("engine/protocol.py", "engine/daemon/messages.py", "models/progress.py", "models/special_tokens.py")


def _read_protocol_source() -> bytes:
    return b"".join((PACKAGE_DIRECTORY / path).read_bytes() for path in PROTOCOL_FILES)


def _read_daemon_source() -> bytes:
    paths = sorted(path for name in DAEMON_SUBPACKAGES for path in (PACKAGE_DIRECTORY / name).rglob("*.py"))
    return b"".join(path.read_bytes() for path in paths)


_PROTOCOL_SOURCE_AT_IMPORT = _read_protocol_source()


class DaemonInfo(Struct, frozen=True):
    """The content of a daemon's info file. Other releases read it, so fields may be added but not changed."""

    pid: int
    version: str
    # The key for mutual authentication. On Windows, it is what prevents other users from connecting.
    secret: bytes
    # The number of connected clients.
    windows: int = 0
    # Both are empty until the model is loaded.
    model: str = ""
    device: str = ""


@dataclass(frozen=True)
class DaemonAddress:
    directory: Path
    name: str

    @classmethod
    def from_config(cls, config: EngineConfig) -> "DaemonAddress":
        """The name is a hash of the version, `config` and the daemon's source. Each combination has its own daemon."""
        if _read_protocol_source() != _PROTOCOL_SOURCE_AT_IMPORT:
            raise UserError("fim-lsp has been upgraded since this server started. Restart the server.")
        digest = sha256(__version__.encode() + json.encode(config) + _read_daemon_source())
        return cls(ensure_runtime_directory(), digest.hexdigest()[:12])

    @property
    def socket_path(self) -> str:
        if sys.platform == "win32":
            return rf"\\.\pipe\fim-lsp-{self.name}-{sha256(bytes(self.directory)).hexdigest()[:12]}"
        return str(self.directory / self.name)

    @property
    def log_path(self) -> Path:
        return self.directory / f"{self.name}.log"

    @property
    def info_path(self) -> Path:
        return self.directory / f"{self.name}.json"

    def try_acquire_lock(self) -> FileLock | None:
        """Return the acquired lock, or None if another process holds it."""
        lock = FileLock(self.directory / f"{self.name}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def read_info(self) -> DaemonInfo:
        return json.decode(self.info_path.read_bytes(), type=DaemonInfo)

    def write_info(self, info: DaemonInfo) -> None:
        write_atomically(self.info_path, json.encode(info))

    def is_owned_by(self, pid: int) -> bool:
        """False once the runtime directory is deleted. That deletes the lock too, so another daemon may take over."""
        with suppress(OSError, DecodeError):
            return self.read_info().pid == pid and (sys.platform == "win32" or os.path.exists(self.socket_path))
        return False

    def kill_daemon(self, pid: int) -> None:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            # The pid may have been reused, or belong to another PID namespace.
            if self.name in process.cmdline():
                process.kill()

    def remove_files(self) -> None:
        """Remove the socket and the info file."""
        (self.directory / self.name).unlink(missing_ok=True)
        self.info_path.unlink(missing_ok=True)


def list_running_daemons() -> list[DaemonInfo]:
    """Return the info of each of the user's running daemons, and remove the stale files of killed ones."""
    directory = ensure_runtime_directory()
    daemons = []
    for info_path in sorted(directory.glob("*.json")):
        address = DaemonAddress(directory, info_path.stem)
        lock = address.try_acquire_lock()
        if lock:  # No process held the lock, so the daemon was killed.
            address.remove_files()
            lock.release()
        else:
            with suppress(FileNotFoundError):  # The daemon has just exited.
                daemons.append(address.read_info())
    return daemons


def stop_daemons() -> int:
    """Kill all the user's daemons, wait up to STOP_TIMEOUT_SECONDS for them to exit, and return their number."""
    pids = _list_daemon_pids()
    for pid in pids:
        # A daemon has no state to save, and a hung one would ignore a request to exit.
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    while pids & _list_daemon_pids() and time.monotonic() < deadline:
        time.sleep(STOP_POLL_INTERVAL_SECONDS)
    return len(pids)


def _list_daemon_pids() -> set[int]:
    return {info.pid for info in list_running_daemons()}
