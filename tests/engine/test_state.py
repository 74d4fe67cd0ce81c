from functools import reduce

import pytest

from fim_lsp.engine.state import EngineEvent, EngineState, get_next_state


@pytest.mark.parametrize(
    ("event_names", "expected_state"),
    [
        ("FAILURE", EngineState.LOAD_FAILED),
        ("FAILURE LOAD_SUCCEEDED", EngineState.READY),
        ("LOAD_SUCCEEDED IDLE_TIMEOUT", EngineState.IDLE),
        ("LOAD_SUCCEEDED IDLE_TIMEOUT FAILURE", EngineState.LOAD_FAILED),
        ("LOAD_SUCCEEDED FAILURE", EngineState.CRASHED),
        ("LOAD_SUCCEEDED FAILURE LOAD_STARTED LOAD_SUCCEEDED", EngineState.READY),
        ("LOAD_SUCCEEDED FAILURE LOAD_SUCCEEDED", EngineState.HALF_OPEN),
        ("LOAD_SUCCEEDED FAILURE LOAD_SUCCEEDED FAILURE", EngineState.CRASHED),
        ("LOAD_SUCCEEDED FAILURE LOAD_SUCCEEDED REQUEST_SUCCEEDED", EngineState.READY),
        ("CLOSE LOAD_SUCCEEDED FAILURE LOAD_STARTED", EngineState.CLOSED),
    ],
)
def test_events_from_loading_lead_to_the_expected_state(event_names, expected_state):
    events = [EngineEvent[name] for name in event_names.split()]
    assert reduce(get_next_state, events, EngineState.LOADING) is expected_state
