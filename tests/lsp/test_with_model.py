"""The installed command, with real engine processes."""

import os
import subprocess
import time

import psutil
import pytest

from fim_lsp.benchmarks.lsp_client import AUTOMATIC, INVOKED, SERVER_COMMAND, LspClient
from fim_lsp.engine.daemon.address import stop_daemons
from tests.fakes.hub import run_mock_hub
from tests.support.engines import list_engine_processes
from tests.support.waiting import wait_until

COMMAND = [*SERVER_COMMAND, "--stdio", "--device", "cpu"]


def wait_until_ready(client):
    client.wait_for_message(lambda message: message.get("params", {}).get("message", "").startswith("Ready: "))


def apply_first_completion(client, name, source, trigger=AUTOMATIC):
    prefix, suffix = source.split("$0")
    lines = prefix.split("\n")
    client.open_document(f"file:///project/{name}", prefix + suffix)
    item, *_ = client.wait_for_items(
        client.request_inline_completion(f"file:///project/{name}", (len(lines) - 1, len(lines[-1])), trigger)
    )
    start, end = (item["range"][side]["character"] - len(lines[-1]) for side in ("start", "end"))
    return prefix[: len(prefix) + start] + item["insertText"] + suffix[end:]


@pytest.fixture(scope="module")
def offline_client(granite):
    """A server on the default model, with all HTTP traffic routed to a mock hub."""
    stop_daemons()
    with run_mock_hub() as (environment, requested_paths), LspClient(COMMAND, env=os.environ | environment) as client:
        client.initialize()
        wait_until_ready(client)
        client.requested_paths = requested_paths
        yield client


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("a.py", "import math\n\ndef diagonal(w, h):\n    return math.hypot($0)\n", "math.hypot(w, h)\n"),
        ("b.py", "threshold = 3\nprint(thr$0)\n", "print(threshold)\n"),
        (
            "c.go",
            "func sum(xs []int) int {\n\tt := 0\n\tfor _, x := range xs {\n\t\t$0\n\t}\n\treturn t\n}\n",
            "\t\tt += x\n",
        ),
    ],
)
def test_default_model_gives_the_expected_completion(offline_client, name, source, expected):
    assert expected in apply_first_completion(offline_client, name, source)


def test_completion_may_dedent_the_editor_indentation(offline_client):
    source = "def sign(x):\n    if x < 0:\n        return -1\n        $0\n        return 1\n"
    assert "-1\n    el" in apply_first_completion(offline_client, "d.py", source, INVOKED)


def test_preamble_supplies_a_name_to_the_model(offline_client, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".fimprimer").write_text('def refund(order):\n    audit_trail("refund", order_id=order.id)\n')
    uri = (tmp_path / "cancel.py").as_uri()
    offline_client.open_document(uri, "def cancel(order):\n    au\n")
    assert offline_client.wait_for_items(offline_client.request_inline_completion(uri, (1, 6)))[0][
        "insertText"
    ].startswith('dit_trail("cancel", order_id=')


def test_invoked_function_body_is_correct_code(offline_client):
    namespace = {}
    exec(
        apply_first_completion(offline_client, "f.py", 'def factorial(n):\n    """Return n!."""\n    $0\n', INVOKED),
        namespace,
    )
    assert namespace["factorial"](5) == 120


def test_file_with_literal_sentinel_text_gets_a_completion(offline_client):
    source = "END = '<|end_of_text|>'\nMID = '<|fim_middle|>'\n\ndef has_end(s):\n    return $0\n"
    assert apply_first_completion(offline_client, "marks.py", source, INVOKED).count("<|") == 2


def test_cached_model_makes_no_network_request(offline_client):
    assert "json.load" in apply_first_completion(offline_client, "off.py", "import json\ndata = json.$0\n", INVOKED)
    assert offline_client.requested_paths == []


def test_memory_and_idle_cpu_time_stay_within_limits(offline_client):
    apply_first_completion(offline_client, "idle.py", "values = [1, 2]\ntotal = sum($0)\n")
    server = psutil.Process(offline_client.process.pid)
    processes = [server, *list_engine_processes()]
    assert sum(process.memory_info().rss for process in processes) < 1.2e9
    assert server.memory_info().rss < 100e6
    time.sleep(2)  # Let the prefetch finish.
    cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(10)
    assert sum(sum(process.cpu_times()[:2]) for process in processes) - cpu_seconds < 0.1


def test_download_reports_progress_and_is_not_repeated(own_engines, tiny_model, tmp_path):
    with run_mock_hub(tiny_model) as (environment, requested_paths):
        environment = os.environ | environment | {"HF_HUB_CACHE": str(tmp_path)}
        with LspClient([*COMMAND, "--model", "test/tiny"], env=environment) as client:
            client.initialize()
            client.wait_for_message(lambda message: message.get("params", {}).get("value", {}).get("kind") == "end")
            values = [
                message["params"]["value"] for message in client.received if message.get("method") == "$/progress"
            ]
            assert values[0]["kind"] == "begin"
            assert any(
                "Downloading test/tiny" in value.get("message", "") and value.get("percentage") for value in values
            )
            wait_until_ready(client)
        stop_daemons()
        requested_paths.clear()
        with LspClient([*COMMAND, "--model", "test/tiny"], env=environment) as client:
            client.initialize()
            wait_until_ready(client)
        assert requested_paths == []


def test_failed_download_shows_advice_and_the_server_continues(own_engines, tmp_path):
    with run_mock_hub() as (environment, _):
        environment = os.environ | environment | {"HF_HUB_CACHE": str(tmp_path)}
        with LspClient(COMMAND, env=environment, stderr=subprocess.DEVNULL) as client:
            client.initialize()
            shown = client.wait_for_message(lambda message: message.get("method") == "window/showMessage")["params"]
            assert shown["type"] == 1
            assert all(part in shown["message"] for part in ("granite-4.0-350m", "404", "set `model`"))
            client.open_document("untitled:a", "x = ")
            assert client.wait_for_items(client.request_inline_completion("untitled:a", (0, 4))) == []


def test_truncated_download_is_reported_once_and_completed_at_the_next_start(own_engines, tiny_model, tmp_path):
    truncated_files = ["model.safetensors"]
    with run_mock_hub(tiny_model, truncated_files) as (environment, _):
        environment = os.environ | environment | {"HF_HUB_CACHE": str(tmp_path)}
        with LspClient([*COMMAND, "--model", "test/tiny"], env=environment) as client:
            client.initialize()
            shown = client.wait_for_message(lambda message: message.get("method") == "window/showMessage")
            assert "the download failed" in shown["params"]["message"]
            client.open_document("untitled:a", "x = ")
            assert client.wait_for_items(client.request_inline_completion("untitled:a", (0, 4))) == []
            assert "window/showMessage" not in str(client.received)
        truncated_files.clear()
        with LspClient([*COMMAND, "--model", "test/tiny"], env=environment) as client:
            client.initialize()
            wait_until_ready(client)


@pytest.mark.parametrize("disconnect", [lambda process: process.stdin.close(), lambda process: process.kill()])
def test_engine_exits_after_the_editor_disconnects(own_engines, tiny_model, disconnect):
    with LspClient([*COMMAND, "--model", str(tiny_model), "--idle-seconds", "3"]) as client:
        client.initialize()
        wait_until_ready(client)
        assert len(list_engine_processes()) == 1
        disconnect(client.process)
        client.process.wait(10)
    wait_until(lambda: not list_engine_processes())


def test_disabling_unloads_the_model_and_a_cursor_move_reloads_an_idle_model(own_engines, tiny_model):
    with LspClient([*COMMAND, "--model", str(tiny_model)]) as client:
        client.initialize()
        wait_until_ready(client)
        client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": {"enabled": False}}})
        wait_until(lambda: not list_engine_processes())
        settings = {"idle_seconds": 1, "work_ahead": "never"}
        client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": settings}})
        wait_until_ready(client)
        wait_until(lambda: not list_engine_processes())
        client.open_document("untitled:a", "x = ")
        wait_until(lambda: client.move_cursor("untitled:a", (0, 4)) or list_engine_processes())


def test_working_directory_cannot_supply_code_or_a_model(own_engines, tiny_model, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the repository ran code')")
    (tmp_path / "test").mkdir()
    (tmp_path / "test/tiny").symlink_to(tiny_model)
    with run_mock_hub() as (environment, _):
        environment = os.environ | environment | {"HF_HUB_CACHE": str(tmp_path / "cache")}
        with LspClient([*COMMAND, "--model", "test/tiny"], env=environment, cwd=tmp_path) as client:
            client.initialize()
            shown = client.wait_for_message(lambda message: message.get("method") == "window/showMessage")
            assert "the download failed" in shown["params"]["message"]


def test_default_model_gives_distinct_alternatives(offline_client):
    offline_client.open_document("file:///project/pick.py", "import json\ndata = json.\n")
    texts = [
        item["insertText"]
        for item in offline_client.wait_for_items(
            offline_client.request_inline_completion("file:///project/pick.py", (1, 12), INVOKED)
        )
    ]
    assert len(set(texts)) == 3 and all(text.startswith(("load", "dump")) for text in texts)
