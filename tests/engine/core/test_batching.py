"""Requests that share forward passes give the same outputs as they give alone."""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
from msgspec.structs import replace

from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, CPU_INT8
from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT
from fim_lsp.engine.backends.interface import StepInterrupted
from fim_lsp.engine.core.batch_builder import TOKEN_TILE_SIZE
from fim_lsp.engine.core.loaded_model import LoadedModel
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.scheduler import Scheduler, iterate_outputs
from fim_lsp.engine.protocol import (
    FinishEvent,
    GenerationRequest,
    NextCharactersRequest,
    Priority,
    ScoreRequest,
    TextDelta,
)
from tests.fakes.table_model import TableModelRunner

PROMPT = ("def compute_total(items):\n    total = 0\n" * 8,)
WORDS = [" one", " two", " three", " four", " five", " six"]
WORD_CYCLE_TABLE = {previous: {word: 1.0} for previous, word in pairwise([*WORDS, WORDS[0]])}


class StopServing(Exception):
    """Ends the scheduler's main loop."""


class RecordingClient:
    def __init__(self, request_count):
        self.outputs_by_request_id = defaultdict(list)
        self._unfinished_count = request_count

    def send_output(self, request_id, output):
        self.outputs_by_request_id[request_id].append(output)
        self._unfinished_count -= isinstance(output, FinishEvent)
        if not self._unfinished_count:
            raise StopServing


class ChecksumModelRunner(TableModelRunner):
    """Its prediction depends on every attended token, so a wrong slot or mask changes the output."""

    def __init__(self, tokenizer, **limits):
        super().__init__(tokenizer, {})
        vars(self).update(limits)

    def _find_probabilities(self, tokens):
        rng = random.Random(hash(tuple(tokens)))
        return dict(zip(rng.sample(WORDS[:4], 2), (0.9, rng.uniform(0.01, 0.1)), strict=True))


def create_model(model_runner, tokenizer):
    return LoadedModel(PrefixCache(model_runner, 10**6), tokenizer, ready=None, overflow_record_path=Path())


def run_concurrently(model, requests, delayed_requests=None):
    """Return the outputs of each request. `delayed_requests` maps a step number to the index of a late request."""
    delayed_requests = dict(delayed_requests or {})
    scheduler = Scheduler()
    client = RecordingClient(len(requests))
    for request_id, request in enumerate(requests):
        if request_id not in delayed_requests.values():
            scheduler.submit(client, request_id, request)
    model_runner = model.prefix_cache.model_runner
    execute_model = model_runner.execute_model
    batches = []

    def execute_and_record(batch):
        batches.append(batch)
        predictions = execute_model(batch)
        if (request_id := delayed_requests.get(len(batches))) is not None:
            scheduler.submit(client, request_id, requests[request_id])
            raise StepInterrupted
        return predictions

    with pytest.MonkeyPatch.context() as monkeypatch, suppress(StopServing):
        monkeypatch.setattr(model_runner, "execute_model", execute_and_record)
        scheduler.serve(model)
    return [remove_stats(client.outputs_by_request_id[index]) for index in range(len(requests))], batches


def run_in_turn(model, requests):
    """Return the outputs of each request, and the total number of forward passes. They share the prefix cache."""
    client_id = object()
    outputs = [list(iterate_outputs(model.generate(client_id, request))) for request in requests]
    return list(map(remove_stats, outputs)), sum(output[-1].stats.forward_pass_count for output in outputs)


def remove_stats(outputs):
    return [replace(output, stats=None) if hasattr(output, "stats") else output for output in outputs]


def get_texts(outputs):
    return [output.text for output in outputs if isinstance(output, TextDelta)]


@pytest.mark.parametrize("backend", [CPU_INT8, CPU_FLOAT32], ids=lambda backend: backend.dtype)
def test_branches_in_a_batch_give_the_tokens_that_they_give_alone_in_fewer_passes(monkeypatch, tiny_model, backend):
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [backend])
    model = load_model(build_engine_config(Settings(model=str(tiny_model))), lambda _: None)
    prefixes = ("    for it", "    for x", "    return", "    for item in items")
    requests = [GenerationRequest(PROMPT, forced_prefix=prefix, max_tokens=20) for prefix in prefixes]
    expected_outputs, serial_pass_count = run_in_turn(model, requests)
    outputs, batches = run_concurrently(model, requests)
    assert list(map(get_texts, outputs)) == list(map(get_texts, expected_outputs))
    assert min(map(len, outputs)) > 5
    assert len(batches) < 0.6 * serial_pass_count
    if backend == CPU_INT8:
        assert outputs == expected_outputs


def test_continuations_of_a_score_request_share_one_forward_pass(vocabulary):
    model = create_model(ChecksumModelRunner(vocabulary), vocabulary)
    continuations = (("x =", " one two"), ("x =", " one three"), ("x =", " four"), ("y =", " two"))
    expected_outputs, _ = run_in_turn(model, [ScoreRequest(("#\n",), (pair,)) for pair in continuations])
    (outputs,), batches = run_concurrently(model, [ScoreRequest(("#\n",), continuations)])
    assert outputs[:-1] == [score for score, _ in expected_outputs]
    # The prompt, "x", " =" and " one" are computed once.
    assert list(map(len, batches)) == [len(vocabulary.encode("#\nx = one two three four\ny = two")) - 1]


def test_requests_that_heal_to_the_same_token_share_every_decode_step(vocabulary):
    model = create_model(TableModelRunner(vocabulary, WORD_CYCLE_TABLE | {"=": {" one": 1.0}}), vocabulary)
    requests = [GenerationRequest(("#\n",), prefix, max_tokens=12) for prefix in ("x = o", "x = on", "x = one")]
    _, lone_batches = run_concurrently(model, requests[:1])
    outputs, batches = run_concurrently(model, requests)
    assert len(batches) <= len(lone_batches)
    # The first pass also has the healing tokens in which the requests differ.
    assert all(batch.is_contiguous for batch in batches[1:])
    assert [len(request_outputs) for request_outputs in outputs] == [13] * 3


def test_branches_share_the_draft_budget_of_one_request(vocabulary):
    model = create_model(TableModelRunner(vocabulary, WORD_CYCLE_TABLE), vocabulary)
    requests = [GenerationRequest(("".join(WORDS) * 3,), word, token_healing=False) for word in WORDS[:3]]
    _, lone_batches = run_concurrently(model, requests[:1])
    _, batches = run_concurrently(model, requests)
    # The first two passes are the prefill.
    assert max(map(len, lone_batches[2:])) == 7
    assert max(map(len, batches[2:])) == 2 * TOKEN_TILE_SIZE


def test_branch_that_outgrows_its_region_continues_in_the_sequence(vocabulary):
    model = create_model(ChecksumModelRunner(vocabulary), vocabulary)
    requests = [GenerationRequest(PROMPT, word, max_tokens=BRANCH_SLOT_COUNT + 20) for word in WORDS[:3]]
    outputs, _ = run_concurrently(model, requests)
    assert outputs == run_in_turn(model, requests)[0]
    assert min(map(len, outputs)) > BRANCH_SLOT_COUNT


def create_random_request(rng):
    prompt = rng.choice([PROMPT, PROMPT, PROMPT, ("other\n" * 70,)])
    priority = rng.choice([Priority.PREFETCH, Priority.PREFETCH, Priority.INTERACTIVE])

    def create_text(max_word_count):
        return "".join(rng.choices(WORDS[:2], k=rng.randint(1, max_word_count)))

    match rng.randrange(5):
        case 0:
            return ScoreRequest(prompt, tuple((create_text(40), create_text(20)) for _ in range(6)), priority)
        case 1:
            return NextCharactersRequest(prompt, create_text(3), priority=priority)
    forced_prefix = create_text(4)[: rng.choice([-1, None])]
    return GenerationRequest(prompt, forced_prefix, max_tokens=rng.randint(4, 16), priority=priority)


@pytest.mark.parametrize(
    "limits", [{}, {"max_branch_count": 0}, {"max_branch_count": 1, "max_output_count": 3}], ids=str
)
@pytest.mark.parametrize("seed", range(4))
def test_mixed_requests_with_preemption_give_the_outputs_that_they_give_alone(vocabulary, seed, limits):
    rng = random.Random(seed)
    requests = [create_random_request(rng) for _ in range(10)]
    expected_outputs, _ = run_in_turn(create_model(ChecksumModelRunner(vocabulary), vocabulary), requests)
    model = create_model(ChecksumModelRunner(vocabulary, **limits), vocabulary)
    outputs, _ = run_concurrently(model, requests, delayed_requests={7: 7, 9: 8, 11: 9})
    assert outputs == expected_outputs


def test_stats_count_cached_prefilled_generated_and_draft_tokens(vocabulary):
    table = {previous: {word: 1.0} for previous, word in zip(["#\n", *WORDS], WORDS, strict=False)}
    model = create_model(TableModelRunner(vocabulary, table), vocabulary)
    list(iterate_outputs(model.generate("client", NextCharactersRequest(("line\n" * 10,)))))
    request = GenerationRequest(("line\n" * 10 + "#\n",), ngram_lookup_text=" one two three red")
    first_delta, *_, finish_event = iterate_outputs(model.generate("client", request))
    stats = finish_event.stats
    assert (stats.cached_token_count, stats.prefilled_token_count) == (20, 1)
    assert (stats.draft_token_count, stats.accepted_draft_token_count) == (3, 2)
    assert (stats.generated_token_count, stats.forward_pass_count) == (7, 5)
    assert first_delta.stats.generated_token_count == 1
