"""DaemonClient against real daemon processes, on a tiny model."""

import asyncio
import json
import os
import shutil
import stat
import sys
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client

import pytest

from fim_lsp.cli.main import main
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import ensure_runtime_directory
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.daemon import address, launch
from fim_lsp.engine.daemon.client import DaemonClient
from fim_lsp.engine.protocol import (
    FailedStatus,
    FinishEvent,
    FinishReason,
    GenerationRequest,
    NextCharactersRequest,
    TextDelta,
    UnloadedStatus,
)
from fim_lsp.engine.state import EngineState
from tests.support.engines import list_engine_processes
from tests.support.models import save_tiny_tokenizer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("own_engines")
SHORT_REQUEST = GenerationRequest(("def f():\n",), forced_prefix="    ret", max_tokens=3)
# Without token healing, the forced prefix is streamed before the long prefill.
LONG_PREFILL_REQUEST = GenerationRequest(("7" * 18_000,), forced_prefix="x", token_healing=False)


def run_in_event_loop(async_test):
    """Decorate an async test that takes `connect_client`, a function that returns a new DaemonClient."""

    def run_test(tiny_model):
        def connect_client(**setting_overrides):
            statuses = []
            config = build_engine_config(Settings(**{"model": str(tiny_model), "device": "cpu"} | setting_overrides))
            client = DaemonClient(config, statuses.append)
            client.statuses = statuses
            client.address = address.DaemonAddress.from_config(config)
            return client

        asyncio.run(async_test(connect_client))

    return run_test


def update_model_config(model_directory, **changes):
    config_path = model_directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | changes))


async def collect_text(stream):
    return "".join([output.text async for output in stream if isinstance(output, TextDelta)])


async def wait_until_async(condition):
    return await asyncio.to_thread(wait_until, condition)


@run_in_event_loop
async def test_clients_that_start_concurrently_share_one_daemon_and_get_their_own_outputs(connect_client):
    clients = [connect_client() for _ in range(4)]
    prompts = [f"{text}, " * 40 for text in ("badger", "heron 2", "Otter()", "x = 1")]
    requests = [GenerationRequest((prompt,), max_tokens=20) for prompt in prompts]
    streams = [client.generate(request) for client, request in zip(clients, requests, strict=True)]
    concurrent_texts = await asyncio.gather(*map(collect_text, streams))
    assert concurrent_texts == [await collect_text(clients[0].generate(request)) for request in requests]
    assert len(set(concurrent_texts)) == 4
    assert [info.windows for info in address.list_running_daemons()] == [4]


def test_token_limits_below_the_defaults_give_the_default_engine_config():
    assert build_engine_config(Settings(max_tokens=8, similar_tokens=0)) == build_engine_config(Settings())


@run_in_event_loop
async def test_concurrent_requests_of_one_client_get_their_own_outputs(connect_client):
    client = connect_client()
    requests = [GenerationRequest(("def f():\n",), forced_prefix=text, max_tokens=12) for text in ("a", "if x", "9")]
    texts = await asyncio.gather(*(collect_text(client.generate(request)) for request in requests))
    assert texts == [await collect_text(client.generate(request)) for request in requests]
    assert len(set(texts)) == 3
    characters = await client.predict_next_characters(NextCharactersRequest(("def f():\n",), "    ret"))
    assert characters[0].probability > characters[-1].probability


@run_in_event_loop
async def test_closing_the_client_finishes_its_requests_with_abort(connect_client):
    client = connect_client(prefix_tokens=2048)
    stream = client.generate(LONG_PREFILL_REQUEST)
    await anext(stream)
    await client.close()
    assert [output async for output in stream][-1] == FinishEvent(FinishReason.ABORT)


@run_in_event_loop
async def test_daemon_exits_when_its_last_client_closes(connect_client):
    first_client = connect_client()
    second_client = connect_client()
    await asyncio.gather(first_client.wait_until_ready(), second_client.wait_until_ready())
    (process,) = list_engine_processes()
    await first_client.close()
    assert await collect_text(second_client.generate(SHORT_REQUEST))
    assert list_engine_processes() == [process]
    await second_client.close()
    await wait_until_async(lambda: not process.is_running())


@run_in_event_loop
async def test_idle_daemon_exits_and_the_next_request_starts_another(connect_client):
    client = connect_client(idle_seconds=1)
    expected_text = await collect_text(client.generate(SHORT_REQUEST))
    await wait_until_async(lambda: client.statuses[-1] == UnloadedStatus() and not list_engine_processes())
    assert client.state is EngineState.IDLE
    assert await collect_text(client.generate(SHORT_REQUEST)) == expected_text


@run_in_event_loop
async def test_daemon_killed_between_requests_is_restarted_without_an_error(connect_client):
    client = connect_client()
    expected_text = await collect_text(client.generate(SHORT_REQUEST))
    list_engine_processes()[0].kill()  # This leaves a stale socket and info file.
    assert await collect_text(client.generate(SHORT_REQUEST)) == expected_text
    list_engine_processes()[0].kill()
    await wait_until_async(lambda: client.state is EngineState.CRASHED)
    assert not any(isinstance(status, FailedStatus) for status in client.statuses)


@run_in_event_loop
async def test_debug_log_has_request_stats_and_aborts_but_no_user_text(connect_client):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("FIM_LSP_LOG_LEVEL", "debug")
        client = connect_client(prefix_tokens=2048)
        await client.wait_until_ready()
    stream = client.generate(LONG_PREFILL_REQUEST)
    await anext(stream)
    await stream.aclose()
    await collect_text(client.generate(GenerationRequest(("badger\n",), forced_prefix="heron", max_tokens=3)))
    await wait_until_async(lambda: "generated_token_count=3" in client.address.log_path.read_text())
    log_text = client.address.log_path.read_text()
    assert "Request 1 (INTERACTIVE) was aborted" in log_text
    assert "badger" not in log_text
    assert "heron" not in log_text


@run_in_event_loop
async def test_daemon_killed_during_a_request_fails_it_and_is_restarted_by_the_next(connect_client):
    client = connect_client(prefix_tokens=2048)
    stream = client.generate(LONG_PREFILL_REQUEST)
    await client.wait_until_ready()
    (process,) = list_engine_processes()
    await anext(stream)
    process.kill()
    with pytest.raises(UserError, match="The engine stopped"):
        await collect_text(stream)
    assert await collect_text(client.generate(SHORT_REQUEST))


@run_in_event_loop
async def test_client_of_another_version_starts_its_own_daemon(connect_client):
    old_client = connect_client()
    await old_client.wait_until_ready()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(address, "__version__", "99")
        new_text = await collect_text(connect_client().generate(SHORT_REQUEST))
        assert new_text == await collect_text(old_client.generate(SHORT_REQUEST))
    assert len(list_engine_processes()) == 2


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """A copy of the package's source, which `address` reads instead of the original."""
    directory = shutil.copytree(
        address.PACKAGE_DIRECTORY, tmp_path / "fim_lsp", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(address, "PACKAGE_DIRECTORY", directory)
    return directory


@pytest.mark.parametrize(
    ("changed_path", "expected_new_address"),
    [
        ("engine/decoding/greedy.py", True),
        ("models/tokenizer.py", True),
        ("common/errors.py", True),
        ("lsp/server.py", False),
    ],
)
def test_daemon_address_depends_on_the_packages_that_the_daemon_imports(
    package_copy, changed_path, expected_new_address
):
    config = build_engine_config(Settings())
    original_address = address.DaemonAddress.from_config(config)
    (package_copy / changed_path).write_text("# changed\n")
    assert (address.DaemonAddress.from_config(config) != original_address) == expected_new_address


@pytest.mark.parametrize("changed_path", ["engine/protocol.py", "models/progress.py", "models/special_tokens.py"])
def test_change_to_a_module_with_ipc_structs_requires_a_server_restart(package_copy, changed_path):
    (package_copy / changed_path).write_text("# changed\n")
    with pytest.raises(UserError, match="Restart the server"):
        address.DaemonAddress.from_config(build_engine_config(Settings()))


@run_in_event_loop
async def test_reconnect_after_a_protocol_upgrade_asks_for_a_server_restart(connect_client):
    client = connect_client()
    await client.wait_until_ready()
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(UserError, match="Restart the server"):
        monkeypatch.setattr(address, "_PROTOCOL_SOURCE_AT_IMPORT", b"older")
        list_engine_processes()[0].kill()
        await collect_text(client.generate(SHORT_REQUEST))


@run_in_event_loop
async def test_stop_daemons_kills_a_hung_daemon(connect_client):
    await connect_client().wait_until_ready()
    list_engine_processes()[0].suspend()
    assert address.stop_daemons() == 1
    assert await collect_text(connect_client().generate(SHORT_REQUEST))


@run_in_event_loop
async def test_daemon_socket_is_private_to_the_user_and_requires_the_secret(connect_client):
    client = connect_client()
    await client.wait_until_ready()
    for path in (client.address.directory, client.address.socket_path):
        assert stat.S_IMODE(os.stat(path).st_mode) & 0o077 == 0
    with pytest.raises(AuthenticationError):
        Client(client.address.socket_path, authkey=b"not the secret")
    assert await collect_text(connect_client().generate(SHORT_REQUEST))


@run_in_event_loop
async def test_runtime_directory_that_other_users_can_access_is_rejected(connect_client):
    runtime_directory = ensure_runtime_directory()
    runtime_directory.chmod(0o755)
    try:
        with pytest.raises(UserError, match="is not private to you"):
            await DaemonClient(build_engine_config(Settings()), lambda _: None).wait_until_ready()
    finally:
        runtime_directory.chmod(0o700)


@run_in_event_loop
async def test_daemon_that_cannot_start_is_reported_with_its_last_log_line(connect_client):
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(UserError, match="does not start: no such module"):
        monkeypatch.setattr(launch, "DAEMON_COMMAND", (sys.executable, "-c", "raise SystemExit('no such module')"))
        await connect_client().wait_until_ready()


def test_status_command_lists_the_daemon_and_stop_command_kills_it(tiny_model, tmp_path, capsys):
    (tmp_path / "a.py").write_text("x = \n")
    assert main(["complete", f"{tmp_path / 'a.py'}:1:5", "--model", str(tiny_model), "--device", "cpu"]) == 0
    (process,) = list_engine_processes()
    capsys.readouterr()
    assert main(["status"]) == 0
    assert main(["stop"]) == 0
    assert main(["status"]) == 0
    status_line, *other_lines = capsys.readouterr().out.splitlines()
    assert status_line.startswith(f"{tiny_model}, int8 on cpu")
    assert f"process {process.pid}" in status_line
    assert other_lines == ["Stopped 1 engine.", "No engine is running."]


@pytest.mark.parametrize(
    ("corrupt_model", "expected_message"),
    [
        (
            lambda directory: save_tiny_tokenizer(directory, added_tokens=["<|endoftext|>"]),
            r"no fill-in-the-middle \(FIM\) tokens",
        ),
        (
            lambda directory: (directory / "model.safetensors").rename(directory / "pytorch_model.bin"),
            "no model.safetensors",
        ),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"cut off"), "Cannot use the model.*header"),
        (lambda directory: (directory / "tokenizer.json").write_text("{"), "tokenizer.json is damaged"),
        (lambda directory: update_model_config(directory, num_key_value_heads=3), "do not have the sizes"),
        (shutil.rmtree, "no such directory"),
    ],
)
def test_unusable_model_is_reported_with_the_cause_and_the_daemon_exits(
    tiny_model, tmp_path, corrupt_model, expected_message
):
    model_directory = shutil.copytree(tiny_model, tmp_path / "model")
    corrupt_model(model_directory)

    async def run_scenario(connect_client):
        with pytest.raises(UserError, match=expected_message):
            await connect_client().wait_until_ready()
        await wait_until_async(lambda: not list_engine_processes())

    run_in_event_loop(run_scenario)(model_directory)
