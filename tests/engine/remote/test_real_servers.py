"""The remote engine against a real llama-server and a real Ollama, on the loopback interface, with Granite."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, contextmanager, suppress
from types import SimpleNamespace

import httpx2
import psutil
import pytest

from fim_lsp.benchmarks.lsp_client import INVOKED, LspClient
from fim_lsp.common.errors import UserError
from fim_lsp.engine.protocol import FinishReason, GenerationRequest
from fim_lsp.engine.remote import chunked_stream, logprobs_provider
from fim_lsp.engine.remote.ollama import render_prompt_text
from fim_lsp.models.special_tokens import SpecialToken
from tests.support.gguf_file import write_gguf
from tests.support.remote import generate_remote_outputs, join_output_text, open_remote_engine
from tests.support.waiting import wait_until

# conda-forge's llama-server is slow, because it uses no vector instructions.
TIMEOUT_SECONDS = 120
LONG_TIMEOUT_SETTINGS = {"engine_timeout_seconds": TIMEOUT_SECONDS}
FIM_PROMPT = (SpecialToken("<|fim_prefix|>"), SpecialToken("<|fim_suffix|>"), "\n", SpecialToken("<|fim_middle|>"))
OLLAMA_MODEL_NAME = "custom"
CLIENT_NAMES = ["walrus", "falcon", "badger", "gecko", "heron", "lemur", "otter", "panda"]


@pytest.fixture(scope="module")
def gguf_path(granite, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "model.gguf"
    write_gguf(granite, path)
    return path


@contextmanager
def run_server(kind, program, arguments, health_route, home_directory):
    assert shutil.which(program), f"{program} is not on PATH. `make test` installs it."
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = str(free_socket.getsockname()[1])
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "LLAMA_ARG_PORT": port,
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    url = f"http://127.0.0.1:{port}"
    command = [os.path.realpath(shutil.which(program)), *map(str, arguments)]
    log_path = home_directory / "log"

    def is_healthy():
        assert process.poll() is None, log_path.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(url + health_route, trust_env=False).is_success
        return False

    with (
        log_path.open("w") as log_file,
        psutil.Popen(command, env=environment, stdout=log_file, stderr=log_file) as process,
    ):
        try:
            wait_until(is_healthy)
            yield SimpleNamespace(kind=kind, url=url, environment=environment)
        finally:
            for started_process in [*process.children(recursive=True), process]:
                started_process.kill()


@pytest.fixture(scope="module")
def llama_server(gguf_path, tmp_path_factory):
    arguments = ["-m", gguf_path, "--host", "127.0.0.1", "--offline", "-np", 4, "-c", 8192, "-t", 2]
    with run_server("llama.cpp", "llama-server", arguments, "/health", tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.fixture(scope="module")
def ollama_server(gguf_path, tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("ollama")
    with run_server("ollama", "ollama", ["serve"], "/api/version", home_directory) as server:
        (home_directory / "Modelfile").write_text(f"FROM {gguf_path}\nPARAMETER num_thread 2")
        command = ["ollama", "create", OLLAMA_MODEL_NAME]
        subprocess.run(command, cwd=home_directory, env=server.environment, check=True, capture_output=True)
        yield server


@pytest.fixture(params=["llama_server", "ollama_server"])
def server(request):
    return request.getfixturevalue(request.param)


def build_initialization_options(server):
    engine_settings = {"url": server.url, "kind": server.kind, "timeout_seconds": TIMEOUT_SECONDS}
    return {"engine": engine_settings, "work_ahead": "never"}


def complete_line(client, source, file_name="a.py", **request_options):
    """Return the line up to the cursor at `$0`, after accepting the first completion."""
    prefix, suffix = source.split("$0")
    uri = f"file:///nowhere/{file_name}"
    client.open_document(uri, prefix + suffix)
    line_prefix = prefix.rpartition("\n")[2]
    request_id = client.request_inline_completion(uri, (prefix.count("\n"), len(line_prefix)), **request_options)
    item = client.wait_for_items(request_id)[0]
    return line_prefix[: item["range"]["start"]["character"]] + item["insertText"]


def list_busy_slots(llama_server):
    slots = httpx2.get(llama_server.url + "/slots", trust_env=False, timeout=60).json()
    return [slot for slot in slots if slot["is_processing"]]


def test_language_server_completes_with_only_engine_url_and_kind(server):
    with LspClient() as client:
        client.initialize(build_initialization_options(server))
        source = "import math\n\ndef diagonal(w, h):\n    return math.hyp$0\n"
        assert complete_line(client, source) == "    return math.hypot(w, h)"
        source = 'greeting = "你好🎉"\nassert greeting == "$0'
        assert complete_line(client, source, "b.py", trigger=INVOKED).startswith('assert greeting == "你好🎉"')


def test_complete_command_uses_the_remote_engine(server, tmp_path):
    (tmp_path / "a.py").write_text("threshold = 3\nprint(thr)\n")
    flags = ["--engine-url", server.url, "--engine-kind", server.kind, "--engine-timeout-seconds", str(TIMEOUT_SECONDS)]
    command = [sys.executable, "-m", "fim_lsp", "complete", f"{tmp_path}/a.py:2:10", *flags]
    assert subprocess.run(command, capture_output=True, text=True).stdout.startswith("eshold")


def test_remote_output_stops_at_min_probability(server):
    *deltas, finish_event = generate_remote_outputs(
        server, LONG_TIMEOUT_SETTINGS, prompt=FIM_PROMPT, forced_prefix="names = [", min_probability=0.5
    )
    assert finish_event.reason == FinishReason.LOW_CONFIDENCE
    assert all(0.5 <= delta.probability <= 1 for delta in deltas)


def test_token_outside_the_top_logprobs_is_healed_only_on_llama_server(server):
    """llama-server can rank the allowed tokens. On Ollama, the typed text keeps its own tokenization."""
    prompt = (*FIM_PROMPT, "import os\n")
    outputs = generate_remote_outputs(
        server, LONG_TIMEOUT_SETTINGS, prompt=prompt, forced_prefix="import Februar", max_tokens=1
    )
    text = join_output_text(outputs)
    assert (text == "import February") == (server.kind == "llama.cpp")
    assert text.startswith("import Februar")


def test_ollama_tokenizes_a_sentinel_in_user_text_as_ordinary_text(ollama_server, vocabulary):
    def count_prompt_tokens(tokens):
        body = {
            "model": OLLAMA_MODEL_NAME,
            "prompt": render_prompt_text(vocabulary, tokens),
            "raw": True,
            "stream": False,
            "options": {"num_predict": 1, "num_ctx": 8192},
        }
        response = httpx2.post(ollama_server.url + "/api/generate", json=body, trust_env=False, timeout=TIMEOUT_SECONDS)
        return response.json()["prompt_eval_count"]

    assert count_prompt_tokens((vocabulary.special_token_ids["<|fim_middle|>"],)) == 1
    assert count_prompt_tokens(tuple(vocabulary.encode("<|fim_middle|>"))) > 4


def test_server_with_another_tokenizer_or_of_another_kind_is_rejected(server, tiny_model):
    with pytest.raises(UserError, match="whose tokenizer is not that of"):
        generate_remote_outputs(server, LONG_TIMEOUT_SETTINGS | {"model": str(tiny_model)})
    wrong_kind = "ollama" if server.kind == "llama.cpp" else "llama.cpp"
    with pytest.raises(UserError, match="Check .*`engine.kind`"):
        generate_remote_outputs(server, LONG_TIMEOUT_SETTINGS | {"engine_kind": wrong_kind})


def test_eight_concurrent_clients_get_only_their_own_completions(llama_server):
    def type_and_complete(client, name):
        uri = "file:///nowhere/same.py"
        client.initialize(build_initialization_options(llama_server))
        client.open_document(uri, f"count_of_{name} = 3\nprint(")
        for column, character in enumerate("count_o", len("print(")):
            client.change_document(uri, (1, column), (1, column), character)
            request_id = client.request_inline_completion(uri, (1, column + 1))
        return client.wait_for_items(request_id)[0]["insertText"]

    with ExitStack() as stack, ThreadPoolExecutor(len(CLIENT_NAMES)) as executor:
        clients = [stack.enter_context(LspClient()) for _ in CLIENT_NAMES]
        completions = list(executor.map(type_and_complete, clients, CLIENT_NAMES))
    names_per_completion = [[name for name in CLIENT_NAMES if name in completion] for completion in completions]
    assert names_per_completion == [[name] for name in CLIENT_NAMES]
    wait_until(lambda: not list_busy_slots(llama_server))


def test_cancelled_requests_free_their_llama_server_slots(llama_server, monkeypatch):
    # Request the whole output in one chunk, which would occupy its slot for minutes.
    max_tokens = 1900
    monkeypatch.setattr(logprobs_provider, "INITIAL_CHUNK_TOKEN_COUNT", max_tokens)
    monkeypatch.setattr(logprobs_provider, "MAX_CHUNK_TOKEN_COUNT", max_tokens)
    monkeypatch.setattr(chunked_stream, "MAX_CACHED_TOKENS", 2000)
    counting_request = GenerationRequest((", ".join(map(str, range(12))) + ",",), max_tokens=max_tokens)

    async def consume_outputs(engine, first_output_event):
        async with aclosing(engine.generate(counting_request)) as outputs:
            async for _ in outputs:
                first_output_event.set()

    async def run_scenario():
        async with (
            open_remote_engine(llama_server, **LONG_TIMEOUT_SETTINGS) as first_engine,
            open_remote_engine(llama_server, **LONG_TIMEOUT_SETTINGS) as second_engine,
        ):
            event_by_engine = {first_engine: asyncio.Event(), second_engine: asyncio.Event()}
            tasks = [asyncio.create_task(consume_outputs(engine, event)) for engine, event in event_by_engine.items()]
            for event in event_by_engine.values():
                await event.wait()
            assert len(await asyncio.to_thread(list_busy_slots, llama_server)) == 2
            for task in tasks:
                task.cancel()
            await asyncio.to_thread(wait_until, lambda: not list_busy_slots(llama_server), 15)

    asyncio.run(run_scenario())
