"""The order in which the scheduler runs requests, with a model that only records its steps."""

import pytest

from fim_lsp.engine.core.scheduler import Scheduler
from fim_lsp.engine.protocol import FinishEvent, FinishReason, GenerationRequest, Priority


class StopServing(Exception):
    """Ends the scheduler's main loop."""


class FakeClient:
    def send_output(self, request_id, output):
        pass


class RecordingModel:
    """Each request takes two steps. The first step of all calls `on_first_step`."""

    def __init__(self, on_first_step):
        self.events = []
        self._on_first_step = on_first_step

    def generate(self, client_id, request):
        (label,) = request.prompt
        if label == "stop":
            raise StopServing
        for _ in range(2):
            self.events.append(label)
            if len(self.events) == 1:
                self._on_first_step()
            yield None
        yield FinishEvent(FinishReason.STOP)

    def interrupt(self):
        self.events.append("interrupt")

    def release_client(self, client_id):
        self.events.append("release")


def record_events(on_first_step):
    """Run the prefetch request 1, call `on_first_step(scheduler, client)` in its first step, and return all events."""
    scheduler = Scheduler()
    client = FakeClient()
    # The oldest request of the lowest priority from another client runs last.
    scheduler.submit(FakeClient(), 1, GenerationRequest(("stop",), priority=Priority.PREFETCH))
    scheduler.submit(client, 1, GenerationRequest(("first",), priority=Priority.PREFETCH))
    model = RecordingModel(lambda: on_first_step(scheduler, client))
    with pytest.raises(StopServing):
        scheduler.serve(model)
    return model.events


@pytest.mark.parametrize("is_same_client", [True, False])
@pytest.mark.parametrize("priority", [Priority.INTERACTIVE, Priority.NEXT_EDIT])
def test_higher_priority_preempts_a_prefetch_which_then_resumes(priority, is_same_client):
    def submit_request(scheduler, client):
        scheduler.submit(
            client if is_same_client else FakeClient(), 2, GenerationRequest(("second",), priority=priority)
        )

    assert record_events(submit_request) == ["first", "interrupt", "second", "second", "first"]


def test_newer_request_of_the_same_priority_neither_interrupts_nor_aborts_the_older_one():
    def submit_request(scheduler, client):
        scheduler.submit(client, 2, GenerationRequest(("second",), priority=Priority.PREFETCH))

    assert record_events(submit_request) == ["first", "first", "second", "second"]


def test_abort_interrupts_and_drops_only_the_request_with_that_id():
    def submit_and_abort(scheduler, client):
        scheduler.submit(client, 2, GenerationRequest(("second",), priority=Priority.PREFETCH))
        scheduler.abort(client, 1)

    assert record_events(submit_and_abort) == ["first", "interrupt", "second", "second"]
    assert record_events(lambda scheduler, client: scheduler.abort(client, 7)) == ["first", "first"]


def test_removing_a_client_aborts_its_requests_and_releases_its_cache():
    assert record_events(lambda scheduler, client: scheduler.remove_client(client)) == ["first", "interrupt", "release"]
