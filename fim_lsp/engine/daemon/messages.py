"""The IPC messages between a client and the daemon. Each frame holds one, as JSON."""

from msgspec import Struct

from fim_lsp.engine.protocol import EngineOutput, EngineRequest, EngineStatus

HEARTBEAT_INTERVAL_SECONDS = 2
# The `request_id` of a status or a heartbeat, which answers no request.
NO_REQUEST_ID = 0


class SubmitRequest(Struct, frozen=True, tag=True):
    """Starts `request` beside the client's other requests. `request_id` is unique within the client."""

    request_id: int
    request: EngineRequest


class AbortRequest(Struct, frozen=True, tag=True):
    """Drops the request, if it has not finished. The daemon sends no response."""

    request_id: int


class Disconnect(Struct, frozen=True, tag=True):
    # If False and this was the last client, the daemon exits without a grace period.
    keep_alive: bool


ClientMessage = SubmitRequest | AbortRequest | Disconnect


class Heartbeat(Struct, frozen=True, tag=True):
    """Sent every HEARTBEAT_INTERVAL_SECONDS by a daemon that is not hung."""


class EngineResponse(Struct, frozen=True):
    """An output of the request `request_id`, or with NO_REQUEST_ID, a status or a heartbeat.

    A FailedStatus or an UnloadedStatus is the last status before the daemon exits.
    """

    request_id: int
    body: EngineOutput | EngineStatus | Heartbeat
