"""The lifecycle of an engine, local or remote, as its client sees it."""

from enum import Enum, auto


class EngineState(Enum):
    LOADING = auto()
    READY = auto()
    # Unused for `idle_seconds`. The next request loads the model again.
    IDLE = auto()
    # The engine failed, or its process ended unannounced, after it was ready.
    CRASHED = auto()
    LOAD_FAILED = auto()
    # A server that crashed is reachable again, but has not answered a request yet.
    HALF_OPEN = auto()
    CLOSED = auto()


class EngineEvent(Enum):
    LOAD_STARTED = auto()
    LOAD_SUCCEEDED = auto()
    REQUEST_SUCCEEDED = auto()
    IDLE_TIMEOUT = auto()
    FAILURE = auto()
    CLOSE = auto()


# The states in which a request must first start or reach the engine again.
STOPPED_STATES = (EngineState.IDLE, EngineState.CRASHED, EngineState.LOAD_FAILED)


def get_next_state(state: EngineState, event: EngineEvent) -> EngineState:
    """Return the state after `event`. An event that does not apply to `state` leaves it unchanged."""
    match state, event:
        case _, EngineEvent.CLOSE:
            return EngineState.CLOSED
        case _, EngineEvent.LOAD_STARTED if state in STOPPED_STATES:
            return EngineState.LOADING
        case EngineState.LOADING | EngineState.IDLE | EngineState.LOAD_FAILED, EngineEvent.LOAD_SUCCEEDED:
            return EngineState.READY
        case EngineState.CRASHED, EngineEvent.LOAD_SUCCEEDED:
            return EngineState.HALF_OPEN
        case EngineState.HALF_OPEN, EngineEvent.REQUEST_SUCCEEDED:
            return EngineState.READY
        case EngineState.READY, EngineEvent.IDLE_TIMEOUT:
            return EngineState.IDLE
        case EngineState.LOADING | EngineState.IDLE, EngineEvent.FAILURE:
            return EngineState.LOAD_FAILED
        case EngineState.READY | EngineState.HALF_OPEN, EngineEvent.FAILURE:
            return EngineState.CRASHED
    return state
