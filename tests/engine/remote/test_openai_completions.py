"""The remote engine with vLLM and SGLang, against a mock server that follows their source code."""

import asyncio
import sys
import time
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import pytest

from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.common.errors import UserError
from fim_lsp.engine import backoff
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.protocol import FailedStatus, FinishEvent, FinishReason, GenerationRequest, Priority, ReadyStatus
from fim_lsp.models.progress import LoadingStatus
from fim_lsp.models.special_tokens import SpecialToken
from tests.fakes.inference_server import MODEL_NAME, run_fake_server
from tests.fakes.table_model import TableModelRunner, create_sequence_runner
from tests.support.remote import collect_outputs, generate_remote_outputs, join_output_text, open_remote_engine
from tests.support.waiting import wait_until

WORDS = [f" {word}" for word in "one two three four five six seven eight nine ten red green blue black white".split()]  # noqa: SIM905
# Enough tokens to fill the top 20 logprobs, so that " zeal" and " zero" are not listed.
FILLER_PROBABILITIES = dict.fromkeys([*WORDS, *(word.title() for word in WORDS)], 0.01)
TABLE = {
    "x =": {" value": 0.5, " threshold": 0.1, **FILLER_PROBABILITIES, " zeal": 0.0001, " zero": 0.0003},
    "value": {"(x": 0.4, "(self": 0.3, '("': 0.25},
    "threshold": {" *": 0.9, " +": 0.1},
    "* 2": {"\n": 1.0},
    " *": {" ": 1.0},
    "* ": {"2": 1.0},
    "count:": {WORDS[0]: 1.0},
} | {word: {next_word: 0.99} for word, next_word in pairwise(WORDS)}


@pytest.fixture(params=["vllm", "sglang"])
def server(request, vocabulary):
    with run_fake_server(request.param, vocabulary, dict(TABLE)) as server:
        yield server


def get_delta_texts(deltas):
    return [(delta.text, delta.runner_up_text) for delta in deltas]


@pytest.mark.parametrize(
    "request_fields",
    [
        {"forced_prefix": "x = thr", "single_line": True},
        {"forced_prefix": "x = thresho"},
        {"forced_prefix": "x = ze"},
        {"forced_prefix": "x = v", "min_word_probability": 0.5},
        {"forced_prefix": "x = ", "min_probability": 0.7},
        {"forced_prefix": "x = t", "include_runner_up": True, "max_tokens": 2},
        {"forced_prefix": "count:", "token_healing": False},
        {"forced_prefix": "count:", "token_healing": False, "max_tokens": 9},
    ],
    ids=str,
)
def test_remote_text_and_probabilities_match_the_local_engine(server, vocabulary, request_fields):
    local_runner = create_sequence_runner(TableModelRunner(vocabulary, TABLE))
    local_outputs = generate_greedy(local_runner, vocabulary, GenerationRequest(("#\n",), **request_fields))
    *expected_deltas, expected_finish_event = iterate_outputs(local_outputs)
    *deltas, finish_event = generate_remote_outputs(server, **request_fields)
    assert get_delta_texts(deltas) == get_delta_texts(expected_deltas)
    assert finish_event == expected_finish_event
    # Tokens outside the top logprobs are missing from the sum that token healing normalizes by.
    tolerance = 0.15 if request_fields["forced_prefix"] in ("x = ", "x = t") else 0.001
    expected_probabilities = [delta.probability for delta in expected_deltas]
    assert [delta.probability for delta in deltas] == pytest.approx(expected_probabilities, rel=tolerance)


@pytest.mark.parametrize(("returns_token_ids", "tokens_per_event"), [(True, 4), (False, 1), (False, 4)])
def test_events_with_several_tokens_or_without_token_ids_are_parsed(server, returns_token_ids, tokens_per_event):
    server.returns_token_ids = returns_token_ids
    server.tokens_per_event = tokens_per_event
    outputs = generate_remote_outputs(server, forced_prefix="count:", token_healing=False)
    assert join_output_text(outputs) == "count:" + "".join(WORDS)


def test_multi_token_characters_and_unicode_line_separators_are_preserved(server, vocabulary):
    text = b"#\n"
    for token_id in vocabulary.encode("🎉\u2028é"):
        server.table[text] = {token_id: 1.0}
        text += vocabulary.get_token_bytes(token_id)
    assert join_output_text(generate_remote_outputs(server)) == "🎉\u2028é"


def test_request_body_is_greedy_has_max_tokens_and_sends_the_prompt_as_token_ids(server, vocabulary):
    prompt = (SpecialToken("<|fim_prefix|>"), "<|fim_middle|>")
    generate_remote_outputs(server, prompt=prompt, max_tokens=3)
    (body,) = server.completion_bodies
    assert body["prompt"] == [100258, *vocabulary.encode("<|fim_middle|>")]
    assert len(body["prompt"]) > 2
    expected_fields = {"model": MODEL_NAME, "temperature": 0, "repetition_penalty": 1, "max_tokens": 3, "stream": True}
    assert body.items() >= expected_fields.items()
    assert {100257, 100258, 100259, 100260} <= set(body["stop_token_ids"])


def test_consecutive_keystrokes_reuse_the_connection_and_the_token_cache(server):
    async def run_scenario():
        async with open_remote_engine(server) as engine:
            for prefix in ("x = t", "x = th", "x = thr", "x = v"):
                await collect_outputs(engine, forced_prefix=prefix)
                await asyncio.sleep(0.05)

    asyncio.run(run_scenario())
    assert len(server.completion_bodies) == 3
    assert server.connection_count <= 2
    assert len(server.session_ids) == 1


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        (429, "returned HTTP 429: The queue is full."),
        (500, "returned HTTP 500: The queue is full."),
        ("error", "failed: EngineCore died."),
        ("abort", "aborted a request."),
        ("truncate", "sent an incomplete response."),
        ("malformed", "sent a response in an unexpected format. Check `engine.kind`."),
        ("hang", "did not respond within 1 s"),
        ("redirect", "returned HTTP 307"),
    ],
)
def test_server_failure_is_reported_and_nothing_is_sent_during_the_backoff(
    server, monkeypatch, fault, expected_message
):
    monkeypatch.setattr(backoff, "INITIAL_DELAY_SECONDS", 30)
    server.fault = fault
    statuses = []

    async def run_scenario():
        async with open_remote_engine(server, statuses, engine_timeout_seconds=1) as engine:
            for _ in range(3):
                with pytest.raises(UserError):
                    await collect_outputs(engine, forced_prefix="count:", token_healing=False)

    asyncio.run(run_scenario())
    assert [type(status) for status in statuses] == [LoadingStatus, ReadyStatus, FailedStatus]
    assert expected_message in statuses[-1].message
    assert server.request_paths == ["/v1/models", "/tokenize", "/v1/completions"]


def test_empty_response_generates_no_text_and_is_not_a_failure(server):
    server.fault = "empty"
    assert generate_remote_outputs(server) == [FinishEvent(FinishReason.STOP)]
    assert join_output_text(generate_remote_outputs(server, forced_prefix="x = thresho")) == "x = thresho"


def test_backoff_doubles_and_failure_and_recovery_are_each_reported_once(server, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    statuses = []
    attempt_times = []

    async def run_scenario():
        async with open_remote_engine(server, statuses) as engine:
            for seconds in range(17):
                clock.seconds = seconds
                server.fault = 503 if seconds < 10 else None
                previous_request_count = len(server.completion_bodies)
                with suppress(UserError):
                    await collect_outputs(engine)
                if len(server.completion_bodies) > previous_request_count:
                    attempt_times.append(seconds)

    asyncio.run(run_scenario())
    assert attempt_times == [0, 1, 3, 7, 15]
    assert [type(status) for status in statuses] == [LoadingStatus, ReadyStatus, FailedStatus, ReadyStatus]


def test_engine_connects_to_a_server_that_starts_later(vocabulary, monkeypatch):
    monkeypatch.setattr(backoff, "INITIAL_DELAY_SECONDS", 0.01)
    with run_fake_server("vllm", vocabulary, TABLE) as stopped_server:
        pass

    async def run_scenario():
        async with open_remote_engine(stopped_server) as engine:
            with pytest.raises(UserError, match="cannot be reached"):
                await engine.wait_until_ready()
            with run_fake_server("vllm", vocabulary, TABLE, stopped_server.server_port):
                await asyncio.sleep(0.02)
                return await collect_outputs(engine, forced_prefix="x = thr", single_line=True)

    assert join_output_text(asyncio.run(run_scenario())) == "x = threshold * 2\n"


def test_api_key_comes_from_the_environment_and_the_error_message_has_no_secret(server, monkeypatch):
    server.api_key = "open-sesame"
    monkeypatch.setenv("FIM_LSP_API_KEY", "hunter2")
    with pytest.raises(UserError, match="rejected the API key .* FIM_LSP_API_KEY") as error_info:
        generate_remote_outputs(server, {"engine_url": server.url.replace("//", "//me:hunter2@")})
    assert "hunter2" not in str(error_info.value)
    monkeypatch.setenv("FIM_LSP_API_KEY", server.api_key)
    assert generate_remote_outputs(server, {"engine_url": server.url + "/v1/"}) == [FinishEvent(FinishReason.STOP)]


def test_proxy_environment_variables_are_ignored(server, vocabulary, monkeypatch):
    with run_fake_server("vllm", vocabulary, {}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("all_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        generate_remote_outputs(server)
    assert proxy.connection_count == 0
    assert len(server.completion_bodies) == 1


def test_mismatched_or_unverifiable_tokenizer_is_rejected(server, vocabulary):
    server.model_names = ["custom"]
    server.tokenize = lambda text: [token_id + 1 for token_id in vocabulary.encode(text)]
    with pytest.raises(UserError, match="serves custom, whose tokenizer is not that of .*`engine.kind`.* Set `model`"):
        generate_remote_outputs(server)
    server.tokenize = None
    with pytest.raises(UserError, match="does not report which tokenizer"):
        generate_remote_outputs(server)
    assert not server.completion_bodies
    assert generate_remote_outputs(server, {"model": MODEL_NAME}) == [FinishEvent(FinishReason.STOP)]


def test_one_of_several_models_is_selected_by_a_known_name_or_by_engine_model(server):
    server.model_names = ["chat", "granite4:350m", "custom"]
    generate_remote_outputs(server)
    generate_remote_outputs(server, {"engine_model": "custom"})
    assert [body["model"] for body in server.completion_bodies] == ["granite4:350m", "custom"]
    with pytest.raises(UserError, match="has chat, granite4:350m, custom. Set `engine.model`"):
        generate_remote_outputs(server, {"engine_model": "missing"})


def test_language_server_cancels_a_hung_request_redacts_secrets_and_needs_no_torch(server, vocabulary, own_engines):
    serve_without_torch = "import sys; from fim_lsp.lsp.server import serve; sys.modules['torch'] = None; serve({})"
    secret = "ghp_" + "a1B2" * 9
    uri = "file:///nowhere/a.py"
    with LspClient([sys.executable, "-c", serve_without_torch]) as client:
        client.initialize({"engine": {"url": server.url, "kind": server.kind}, "work_ahead": "never"})
        client.open_document(uri, f"TOKEN = '{secret}'\nx = thr")
        server.fault = "hang"
        hung_request_id = client.request_inline_completion(uri, (1, 7))
        wait_until(lambda: server.hung_request_count)
        server.fault = None
        started_at = time.monotonic()
        client.change_document(uri, (1, 7), (1, 7), "e")
        assert client.wait_for_items(hung_request_id) == []
        items = client.wait_for_items(client.request_inline_completion(uri, (1, 8)))
        assert items[0]["insertText"].endswith("shold * 2")
        wait_until(lambda: not server.hung_request_count)
        assert time.monotonic() - started_at < 10, "the hung request timed out instead of being cancelled"
    prompts = [b"".join(map(vocabulary.get_token_bytes, body["prompt"])).decode() for body in server.completion_bodies]
    assert all("TOKEN = '***'" in prompt for prompt in prompts)


def test_concurrent_requests_run_in_turn_without_restarting_a_chunk(server):
    async def run_scenario():
        async with open_remote_engine(server) as engine:
            prefixes = ("count:", "other: one")
            return await asyncio.gather(
                *(collect_outputs(engine, forced_prefix=prefix, token_healing=False) for prefix in prefixes)
            )

    texts = list(map(join_output_text, asyncio.run(run_scenario())))
    assert texts == ["count:" + "".join(WORDS), "other:" + "".join(WORDS)]
    # Two chunks for each request.
    assert len(server.completion_bodies) == 4


def test_interactive_request_preempts_a_pending_prefetch_which_then_resumes(server):
    async def run_scenario():
        async with open_remote_engine(server) as engine:
            server.fault = "hang"
            prefetch_task = asyncio.create_task(
                collect_outputs(engine, forced_prefix="count:", token_healing=False, priority=Priority.PREFETCH)
            )
            await asyncio.to_thread(wait_until, lambda: server.hung_request_count)
            server.fault = None
            outputs = await collect_outputs(engine, forced_prefix="x = thr", single_line=True)
            assert not prefetch_task.done()
            return [outputs, await prefetch_task]

    assert list(map(join_output_text, asyncio.run(run_scenario()))) == [
        "x = threshold * 2\n",
        "count:" + "".join(WORDS),
    ]


def test_hung_server_times_out_although_each_keystroke_cancels_the_wait(server):
    server.fault = "hang"

    async def run_scenario():
        async with open_remote_engine(server, engine_timeout_seconds=1) as engine:
            await engine.wait_until_ready()
            for _ in range(20):
                with suppress(TimeoutError):
                    await asyncio.wait_for(collect_outputs(engine), 0.2)

    with pytest.raises(UserError, match="did not respond within 1 s"):
        asyncio.run(run_scenario())


def test_server_that_always_fails_after_the_first_token_is_reported_once(server, monkeypatch):
    monkeypatch.setattr(backoff, "INITIAL_DELAY_SECONDS", 1e-9)
    server.fault = "truncate"
    statuses = []

    async def run_scenario():
        async with open_remote_engine(server, statuses) as engine:
            for _ in range(3):
                with pytest.raises(UserError):
                    await collect_outputs(engine, forced_prefix="count:", token_healing=False)

    asyncio.run(run_scenario())
    assert [type(status) for status in statuses] == [LoadingStatus, ReadyStatus, FailedStatus]
    assert len(server.completion_bodies) == 3


def test_invalid_url_and_missing_certificate_file_are_reported(server, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="`engine.url` is not valid"):
        generate_remote_outputs(server, {"engine_url": "http://127.0.0.300:8000"})
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(UserError, match="SSL_CERT_FILE"):
        generate_remote_outputs(server)


def test_prefix_that_matches_many_tokens_stays_within_the_logprob_token_ids_limit_of_older_vllm(vocabulary):
    with run_fake_server("vllm", vocabulary, dict(TABLE)) as server:
        assert join_output_text(generate_remote_outputs(server, forced_prefix="x = z", max_tokens=1)) == "x = zero"
