"""Branches are in flight together, so that the engine can batch them."""

import asyncio

import pytest

from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.prefetch import prefetch_after_completion
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import CharacterProbability
from tests.fakes.ground_truth_engine import GroundTruthEngine
from tests.fakes.scripted_engine import ScriptedEngine, get_completion

LINES = ["total = sum(values)", "total = sum(values )", "total = 0", "total = sum(costs)", "total = len(values)"]
INVOKED_CONTEXT = CompletionContext("total = ", "\n", Trigger.INVOKED, max_completion_count=3)


class ConcurrencyRecorder:
    """Wraps an engine, and records the forced prefixes in flight at the start of each generation."""

    def __init__(self, engine):
        self._engine = engine
        self.active_prefixes = []
        self.snapshots = []

    def __getattr__(self, name):
        return getattr(self._engine, name)

    async def generate(self, request):
        self.active_prefixes.append(request.forced_prefix)
        self.snapshots.append(set(self.active_prefixes))
        try:
            async for output in self._engine.generate(request):
                await asyncio.sleep(0)
                yield output
        finally:
            self.active_prefixes.remove(request.forced_prefix)


def test_accept_and_keystrokes_are_prefetched_concurrently():
    scripted_engine = ScriptedEngine("!total|?(", "a + b + c + d + e")
    scripted_engine.next_characters = [CharacterProbability(character, 0.2) for character in "vcl"]
    engine = ConcurrencyRecorder(scripted_engine)
    pipeline = CompletionPipeline(engine, Settings(), "a.py")
    shown_completion = get_completion(pipeline, "x = ", "\n")
    asyncio.run(prefetch_after_completion(pipeline, CompletionContext("x = ", "\n"), shown_completion))
    assert engine.snapshots[-1] == {"x = total", "x = v", "x = c", "x = l"}


@pytest.mark.parametrize(("engine_url", "expects_overlap"), [("", True), ("http://engine.invalid", False)])
def test_alternatives_overlap_the_main_completion_only_on_a_local_engine(engine_url, expects_overlap):
    engine = ConcurrencyRecorder(GroundTruthEngine(LINES))
    result = asyncio.run(CompletionPipeline(engine, Settings(engine_url=engine_url), "a.py").complete(INVOKED_CONTEXT))
    assert [completion.text for completion in result.completions] == ["sum(values)", "0", "sum(costs)"]
    assert any("total = " in prefixes for prefixes in engine.snapshots[1:]) == expects_overlap
    assert max(map(len, engine.snapshots)) > 1


def test_invoked_request_for_one_completion_generates_no_alternative():
    engine = ConcurrencyRecorder(GroundTruthEngine(LINES))
    get_completion(CompletionPipeline(engine, Settings(), "a.py"), "total = ", "\n", Trigger.INVOKED)
    assert engine.snapshots == [{"total = "}]


def test_cancelling_an_invoked_request_aborts_its_alternatives():
    engine = ConcurrencyRecorder(GroundTruthEngine(LINES))

    async def cancel_during_alternatives():
        task = asyncio.create_task(CompletionPipeline(engine, Settings(), "a.py").complete(INVOKED_CONTEXT))
        while len(engine.active_prefixes) < 2:
            assert not task.done()
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert engine.active_prefixes == []

    asyncio.run(cancel_during_alternatives())
