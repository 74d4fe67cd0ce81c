"""The server over stdio recovers from a failed download, a hung engine and a deleted runtime directory."""

import os
import shutil
import signal
from contextlib import contextmanager

import psutil
import pytest

from fim_lsp.benchmarks.lsp_client import INVOKED, SERVER_COMMAND, LspClient
from fim_lsp.common.storage import ensure_runtime_directory
from fim_lsp.engine.daemon.address import stop_daemons
from tests.fakes.echo_engine import ECHO_SERVER_COMMAND
from tests.fakes.hub import run_mock_hub
from tests.support.engines import list_engine_processes
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.usefixtures("own_engines"), pytest.mark.timeout(180)]
URI = "untitled:a"


@contextmanager
def start_server(command=ECHO_SERVER_COMMAND, **options):
    with LspClient(command, **options) as client:
        client.initialize()
        client.open_document(URI, "x = ")
        yield client


def request_items(client):
    return client.wait_for_items(client.request_inline_completion(URI, (0, 4), INVOKED))


def get_messages(client, method):
    return [message["params"]["message"] for message in client.received if message.get("method") == method]


def count_log_messages(client, text):
    return sum(text in message for message in get_messages(client, "window/logMessage"))


def test_failed_download_is_shown_once_logged_and_retried_without_a_restart(tiny_model, tmp_path):
    errors = {"/api/": (503, "")}
    command = [*SERVER_COMMAND, "--model", "test/tiny", "--device", "cpu"]
    with run_mock_hub(tiny_model, errors=errors) as (environment, _):
        environment = os.environ | environment | {"HF_HUB_CACHE": str(tmp_path)}
        with start_server(command, env=environment) as client:
            wait_until(lambda: request_items(client) == [] and count_log_messages(client, "HTTP 503") == 2)
            (shown,) = get_messages(client, "window/showMessage")
            assert "HTTP 503" in shown and "doctor" not in shown
            errors.clear()
            wait_until(lambda: request_items(client) is not None and count_log_messages(client, "Ready: test/tiny"))


def test_hung_engine_is_killed_logged_and_replaced():
    with start_server() as client:
        assert request_items(client)
        (hung_engine,) = list_engine_processes()
        hung_engine.suspend()
        # Enough requests to fill the socket's buffer, which blocks the server's send.
        for index in range(100):
            client.change_document(URI, (0, 4), (0, 5), str(index % 10))
            client.request_inline_completion(URI, (0, 5), INVOKED)
        client.open_document(URI, "y = ")
        wait_until(lambda: request_items(client))
        assert count_log_messages(client, "The engine did not respond for 10 s") == 1
        assert list_engine_processes() != [hung_engine] and not hung_engine.is_running()


def test_new_server_replaces_a_hung_engine():
    with start_server() as first:
        assert request_items(first)
        (hung_engine,) = list_engine_processes()
    hung_engine.suspend()
    with start_server() as second:
        assert request_items(second)
        assert count_log_messages(second, "The engine did not respond") == 1
        assert list_engine_processes() != [hung_engine]


def test_old_engine_does_not_affect_its_successor_after_the_runtime_directory_is_deleted():
    with start_server() as first:
        assert request_items(first)
        (old_engine,) = list_engine_processes()
        # Suspended, so that the successor exists before it notices.
        old_engine.send_signal(signal.SIGSTOP)
        shutil.rmtree(ensure_runtime_directory())
        with start_server() as second:
            assert request_items(second)
            (successor,) = list_engine_processes()
            first.process.kill()
            old_engine.resume()
            wait_until(lambda: has_exited(old_engine), 20)
            with start_server() as third:
                assert request_items(third)
            assert list_engine_processes() == [successor]
            assert stop_daemons() == 1


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
