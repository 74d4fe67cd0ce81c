"""Schedules the requests of all clients on one model, a forward pass at a time.

The requests of one client and priority share forward passes. A higher priority preempts them, and they resume later.
"""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Protocol

from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import StepInterrupted
from fim_lsp.engine.core.batch_builder import BatchBuilder, ScheduledSegment
from fim_lsp.engine.core.sequence import ForwardRequest
from fim_lsp.engine.decoding.interface import EngineOutputStream, Result, StepGenerator
from fim_lsp.engine.protocol import EngineOutput, EngineRequest, FinishEvent, Priority

logger = logging.getLogger(__name__)


class Client(Protocol):
    """The receiver of outputs. The object is also the client's id."""

    def send_output(self, request_id: int, output: EngineOutput, /) -> None: ...


class ServedModel(Protocol):
    def generate(self, client_id: object, request: EngineRequest, /) -> EngineOutputStream:
        """Yield the request's outputs, ending with a FinishEvent, and a PendingStep before each forward pass."""

    def interrupt(self) -> None:
        """Ask the running forward pass to end early. Called from another thread."""

    def release_client(self, client_id: object, /) -> None:
        """Drop everything that is cached for `client_id`."""


@dataclass(eq=False)
class _ActiveRequest:
    client: Client
    request_id: int
    priority: Priority
    outputs: EngineOutputStream
    # What `outputs` waits for. If it is empty, `outputs` can be resumed.
    forward_requests: list[ForwardRequest] = field(default_factory=list)


@dataclass(frozen=True)
class _RunningStep:
    client: Client
    priority: Priority
    # The requests of the step that have not been aborted.
    request_ids: set[int]
    started_at: float


class Scheduler:
    """`serve` runs in one thread. The other public methods may be called from any thread."""

    def __init__(self) -> None:
        # A request id without a request is an abort. A client without a request id has disconnected.
        self._input_queue: SimpleQueue[tuple[Client, int | None, EngineRequest | None]] = SimpleQueue()
        # Oldest first.
        self._active_requests: list[_ActiveRequest] = []
        self._model: ServedModel | None = None
        self._running_step: _RunningStep | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._active_requests)

    @property
    def current_step_seconds(self) -> float:
        """How long the running step has taken so far. 0 if none is running."""
        step = self._running_step
        return time.monotonic() - step.started_at if step else 0.0

    def submit(self, client: Client, request_id: int, request: EngineRequest) -> None:
        """Queue `request`, and interrupt the running step if it has a lower priority."""
        self._input_queue.put((client, request_id, request))
        step = self._running_step
        if step and request.priority < step.priority:
            self._interrupt_step()

    def abort(self, client: Client, request_id: int) -> None:
        """Drop the request, and interrupt the running step if no other request needs it."""
        self._input_queue.put((client, request_id, None))
        step = self._running_step
        if step and step.client is client and request_id in step.request_ids:
            step.request_ids.remove(request_id)
            if not step.request_ids:
                self._interrupt_step()

    def remove_client(self, client: Client) -> None:
        """Abort the requests of `client`, and drop its cached prompts."""
        self._input_queue.put((client, None, None))
        step = self._running_step
        if step and step.client is client:
            self._interrupt_step()

    def serve(self, model: ServedModel) -> None:
        """The engine's main loop. It ends only if `model` raises."""
        self._model = model
        while True:
            self._process_input_queue(model)
            self._run_step(self._select_requests())

    def _interrupt_step(self) -> None:
        if self._model:
            self._model.interrupt()

    def _process_input_queue(self, model: ServedModel) -> None:
        """Apply all queued messages. Block while there is no active request."""
        while not self._active_requests or not self._input_queue.empty():
            client, request_id, request = self._input_queue.get()
            if request_id is not None and request is not None:
                outputs = model.generate(client, request)
                self._active_requests.append(_ActiveRequest(client, request_id, request.priority, outputs))
                continue
            for active in list(self._active_requests):
                if active.client is client and request_id in (None, active.request_id):
                    self._active_requests.remove(active)
                    logger.debug("Request %d (%s) was aborted", active.request_id, active.priority.name)
            if request_id is None:
                model.release_client(client)

    def _select_requests(self) -> list[_ActiveRequest]:
        """Return one client's requests of the highest priority. The newest request comes from the editor in use."""
        newest = min(reversed(self._active_requests), key=lambda active: active.priority)
        return [
            active
            for active in self._active_requests
            if active.client is newest.client and active.priority == newest.priority
        ]

    def _run_step(self, requests: list[_ActiveRequest]) -> None:
        """Resume one of `requests`. Once they all wait for a forward pass, run it."""
        resumable = next((active for active in requests if not active.forward_requests), None)
        request_ids = {active.request_id for active in ([resumable] if resumable else requests)}
        self._running_step = _RunningStep(requests[0].client, requests[0].priority, request_ids, time.monotonic())
        if resumable:
            output = next(resumable.outputs)
            self._running_step = None
            self._handle_output(resumable, output)
            return
        _execute_for_generator(
            requests[0].outputs, [request for active in requests for request in active.forward_requests]
        )
        self._running_step = None
        for active in requests:
            active.forward_requests = []

    def _handle_output(self, active: _ActiveRequest, output: EngineOutput | list[ForwardRequest] | None) -> None:
        if isinstance(output, list):
            active.forward_requests = output
        elif output is not None:
            active.client.send_output(active.request_id, output)
        if isinstance(output, FinishEvent):
            self._active_requests.remove(active)
            logger.debug(
                "Request %d (%s) finished: %s, %s", active.request_id, active.priority.name, output.reason, output.stats
            )


def execute_step(requests: list[ForwardRequest]) -> None:
    """Merge as many of `requests` as fit into one ForwardBatch, run it, and cache its predictions."""
    started_at = time.perf_counter()
    scheduled_segments = BatchBuilder(requests).schedule_segments()
    segments = [scheduled.to_segment() for scheduled in scheduled_segments]
    model_runner = requests[0].sequence.kv_cache_manager.model_runner
    with suppress(StepInterrupted):
        predictions = iter(model_runner.execute_model(ForwardBatch.from_segments(segments)))
        _record_stats(scheduled_segments, elapsed_ms=1000 * (time.perf_counter() - started_at))
        for scheduled, segment in zip(scheduled_segments, segments, strict=True):
            segment_predictions = [next(predictions) for _ in range(segment.output_count)]
            scheduled.prompt.append_tokens(segment.token_ids, segment_predictions)
            if scheduled.draft_length:
                scheduled.requests[0].draft_predictions = segment_predictions[-scheduled.draft_length - 1 :]


def _record_stats(segments: list[ScheduledSegment], elapsed_ms: float) -> None:
    """Count the step for each request in it. A step before a request's first generated token is prefill."""
    for sequence in {request.sequence for segment in segments for request in segment.requests}:
        sequence.stats.forward_pass_count += 1
        if sequence.stats.generated_token_count:
            sequence.stats.decode_ms += elapsed_ms
        else:
            sequence.stats.prefill_ms += elapsed_ms
    for segment in segments:
        stats = segment.requests[0].sequence.stats
        if not stats.generated_token_count:
            stats.prefilled_token_count += segment.uncached_token_count


def _execute_for_generator(generator: Generator[Any, None, Any], requests: list[ForwardRequest]) -> None:
    """Run one step. An error is raised inside `generator`, whose model translates it into a message for the user."""
    try:
        execute_step(requests)
    except Exception as error:
        generator.throw(error)


def iterate_outputs(stream: EngineOutputStream) -> Iterator[EngineOutput]:
    """Run `stream` in this thread, without a Scheduler, and yield its outputs."""
    for output in stream:
        if isinstance(output, list):
            _execute_for_generator(stream, output)
        elif output is not None:
            yield output


def run_to_completion(generator: StepGenerator[Result]) -> Result:
    """Run `generator` in this thread, without a Scheduler, and return its result."""
    while True:
        try:
            requests = next(generator)
        except StopIteration as stop:
            return stop.value
        if requests:
            execute_step(requests)
