"""The engine daemon. It accepts clients, runs the scheduler, and exits when it is idle or has no client."""

import logging
import os
import secrets
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener, answer_challenge, deliver_challenge

from msgspec import DecodeError, json

from fim_lsp import __version__
from fim_lsp.common.errors import (
    OUT_OF_MEMORY_MESSAGE,
    DownloadError,
    UserError,
    describe_internal_error,
    is_out_of_memory,
)
from fim_lsp.common.storage import ensure_runtime_directory
from fim_lsp.engine.core.scheduler import Scheduler
from fim_lsp.engine.daemon.address import DaemonAddress, DaemonInfo
from fim_lsp.engine.daemon.client_connection import ClientConnection
from fim_lsp.engine.daemon.messages import (
    HEARTBEAT_INTERVAL_SECONDS,
    NO_REQUEST_ID,
    AbortRequest,
    ClientMessage,
    Disconnect,
    EngineResponse,
    Heartbeat,
)
from fim_lsp.engine.protocol import EngineConfig, FailedStatus, ReadyStatus, UnloadedStatus
from fim_lsp.models.progress import LoadingStatus

# How long the daemon runs after its last client disconnects: time for an editor to restart, or for the next command.
SHUTDOWN_GRACE_SECONDS = 30
# A longer step counts as a hang: the heartbeats stop, so a client replaces the daemon.
STEP_TIMEOUT_SECONDS = 120
EXIT_FLUSH_TIMEOUT_SECONDS = 1
LOG_LEVEL_VARIABLE = "FIM_LSP_LOG_LEVEL"

# The name is explicit, because this module runs as __main__. No record may contain the user's text.
logger = logging.getLogger("fim_lsp.engine.daemon.server")


class EngineDaemon:
    def __init__(self, config: EngineConfig, address: DaemonAddress) -> None:
        self._config = config
        self._address = address
        self._secret = secrets.token_bytes(32)
        self._scheduler = Scheduler()
        # Guards the attributes below.
        self._state_changed = threading.Condition()
        self._clients: list[ClientConnection] = []
        self._status: LoadingStatus | ReadyStatus | FailedStatus = LoadingStatus("Starting the engine")
        self._last_used_at = time.monotonic()
        self._shutdown_grace_seconds = min(SHUTDOWN_GRACE_SECONDS, config.idle_seconds)

    def run(self) -> None:
        """Serve until it is time to shut down, then exit the process."""
        self._address.remove_files()
        listener = Listener(self._address.socket_path, backlog=64)
        self._address.write_info(DaemonInfo(os.getpid(), __version__, self._secret))
        logger.info("fim-lsp %s is listening in process %d", __version__, os.getpid())
        threading.Thread(target=self._accept_connections, args=[listener], daemon=True).start()
        with self._state_changed:
            # Load only after a client has connected, so that it receives the error if loading fails.
            self._state_changed.wait_for(lambda: self._clients, SHUTDOWN_GRACE_SECONDS)
            threading.Thread(target=self._load_and_serve_model, daemon=True).start()
            while (remaining_seconds := self._compute_seconds_until_exit()) > 0:
                self._state_changed.wait(min(remaining_seconds, HEARTBEAT_INTERVAL_SECONDS))
            if self._address.is_owned_by(os.getpid()):
                self._address.remove_files()
            if not isinstance(self._status, FailedStatus):
                logger.info("Exiting while idle, with %d clients", len(self._clients))
                # Lets the clients distinguish this exit from a crash.
                for client in self._clients:
                    client.send(EngineResponse(NO_REQUEST_ID, UnloadedStatus()))
            for client in self._clients:
                client.flush(EXIT_FLUSH_TIMEOUT_SECONDS)
            os._exit(0)

    def _compute_seconds_until_exit(self) -> float:
        if isinstance(self._status, FailedStatus):
            return 0
        if self._clients and (isinstance(self._status, LoadingStatus) or self._scheduler.is_busy):
            self._last_used_at = time.monotonic()
        elif not self._address.is_owned_by(os.getpid()):
            # No new client and no `fim-lsp stop` can find this process. Its clients reconnect to a new daemon.
            return 0
        timeout_seconds = self._config.idle_seconds if self._clients else self._shutdown_grace_seconds
        return self._last_used_at + timeout_seconds - time.monotonic()

    def _load_and_serve_model(self) -> None:
        try:
            # Imported here, so that an ImportError is reported to the clients like any other failure.
            from fim_lsp.engine.core.model_loader import load_model, load_seq2seq_model

            loader = load_seq2seq_model if self._config.is_seq2seq else load_model
            started_at = time.monotonic()
            model = loader(self._config, self._broadcast_status)
            _log_ready_status(model.ready, load_seconds=time.monotonic() - started_at)
            self._broadcast_status(model.ready)
            self._scheduler.serve(model)
        except Exception as error:
            message = _describe_error(error)
            logger.error("%s", message)
            self._broadcast_status(FailedStatus(message, is_transient=isinstance(error, DownloadError)))

    def _broadcast_status(self, status: LoadingStatus | ReadyStatus | FailedStatus) -> None:
        with self._state_changed:
            self._status = status
            self._last_used_at = time.monotonic()
            if isinstance(status, ReadyStatus):
                self._update_info_file()
            for client in self._clients:
                client.send(EngineResponse(NO_REQUEST_ID, status))
            self._state_changed.notify()

    def _accept_connections(self, listener: Listener) -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=self._handle_connection, args=[listener.accept()], daemon=True).start()

    def _handle_connection(self, connection: Connection) -> None:
        # The handshake is in this thread, so that a peer that never responds does not block the others.
        try:
            deliver_challenge(connection, self._secret)
            answer_challenge(connection, self._secret)
        except (AuthenticationError, EOFError, OSError):
            connection.close()
            return

        client = ClientConnection(connection)
        with self._state_changed:
            self._clients.append(client)
            client.send(EngineResponse(NO_REQUEST_ID, self._status))
            self._handle_client_count_change()
        disconnected = threading.Event()
        threading.Thread(target=self._send_heartbeats, args=[client, disconnected], daemon=True).start()

        keep_alive = self._receive_requests(connection, client)

        disconnected.set()
        self._scheduler.remove_client(client)
        with self._state_changed:
            self._clients.remove(client)
            self._shutdown_grace_seconds = min(SHUTDOWN_GRACE_SECONDS, self._config.idle_seconds) if keep_alive else 0
            self._handle_client_count_change()
        client.close()

    def _receive_requests(self, connection: Connection, client: ClientConnection) -> bool:
        """Submit requests until `client` disconnects. Return its `keep_alive`, or True if the connection broke."""
        with suppress(EOFError, OSError, DecodeError):
            while True:
                message = json.decode(connection.recv_bytes(), type=ClientMessage)
                if isinstance(message, Disconnect):
                    return message.keep_alive
                self._last_used_at = time.monotonic()
                if isinstance(message, AbortRequest):
                    self._scheduler.abort(client, message.request_id)
                else:
                    self._scheduler.submit(client, message.request_id, message.request)
        return True

    def _send_heartbeats(self, client: ClientConnection, disconnected: threading.Event) -> None:
        while not disconnected.wait(HEARTBEAT_INTERVAL_SECONDS):
            if self._scheduler.current_step_seconds < STEP_TIMEOUT_SECONDS and not client.has_unsent_responses:
                client.send(EngineResponse(NO_REQUEST_ID, Heartbeat()))

    def _handle_client_count_change(self) -> None:
        logger.info("Connected clients: %d", len(self._clients))
        self._last_used_at = time.monotonic()
        self._update_info_file()
        self._state_changed.notify()

    def _update_info_file(self) -> None:
        if not self._address.is_owned_by(os.getpid()):
            return
        model = ""
        device = ""
        if isinstance(self._status, ReadyStatus):
            model = self._status.display_name
            device = f"{self._status.backend_name} on {self._status.device}"
        info = DaemonInfo(os.getpid(), __version__, self._secret, len(self._clients), model, device)
        # On Windows the write fails while another process reads the file. Only `fim-lsp status` needs the update.
        with suppress(UserError):
            self._address.write_info(info)


def _describe_error(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if isinstance(error, ImportError):
        return f"{error}. Install fim-lsp again."
    return describe_internal_error(error)


def _log_ready_status(status: ReadyStatus, load_seconds: float) -> None:
    logger.info("Loaded %s (%s on %s) in %.1f s", status.display_name, status.backend_name, status.device, load_seconds)
    for note in status.notes:
        logger.warning("%s", note)


def _configure_logging() -> None:
    """Log to stderr, which is the daemon's log file. Only this package logs there: a library might quote a prompt."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    package_logger = logging.getLogger("fim_lsp")
    package_logger.addHandler(handler)
    package_logger.propagate = False
    level_name = os.environ.get(LOG_LEVEL_VARIABLE, "").upper()
    package_logger.setLevel(logging.getLevelNamesMapping().get(level_name, logging.INFO))


def main() -> None:
    """The arguments are the address name and the EngineConfig as JSON."""
    os.umask(0o077)
    _configure_logging()
    address = DaemonAddress(ensure_runtime_directory(), sys.argv[1])
    # If several daemons start at once, only the one that acquires the lock runs.
    if lock := address.try_acquire_lock():
        with lock:
            EngineDaemon(json.decode(sys.argv[2], type=EngineConfig), address).run()


if __name__ == "__main__":
    main()
