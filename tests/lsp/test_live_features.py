"""Live settings, status, alternatives, menus and statistics, in the real server with a ground-truth engine."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from fim_lsp.benchmarks.lsp_client import INVOKED, LspClient
from tests.fakes.ground_truth_engine import build_ground_truth_server_command
from tests.support.waiting import wait_until

URI = "file:///project/a.py"
LINE = "total = sum(values)"
INLINE_CAPABILITIES = {"textDocument": {"inlineCompletion": {}}, "experimental": {"fimLspStatus": True}}


@pytest.fixture
def start_server(tmp_path):
    @contextmanager
    def start_client(*texts, text="total = \n", options=None, capabilities=INLINE_CAPABILITIES):
        environment = os.environ | {"FAKE_PROMPT_LOG": str(tmp_path / "prompts"), "XDG_DATA_HOME": str(tmp_path)}
        environment["FAKE_PREFETCH_LOG"] = str(tmp_path / "prefetch")
        with LspClient(build_ground_truth_server_command(*texts or [LINE]), env=environment) as client:
            client.capabilities = client.initialize(options, capabilities=capabilities)["capabilities"]
            client.open_document(URI, text, "python")
            yield client

    prompt_log = tmp_path / "prompts"
    start_client.read_prompts = lambda: prompt_log.read_text().splitlines() if prompt_log.exists() else []
    return start_client


def request_texts(client, position=(0, 8), *trigger):
    return [
        item["insertText"] for item in client.wait_for_items(client.request_inline_completion(URI, position, *trigger))
    ]


def change_settings(client, **settings):
    client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": settings}})


def wait_for_status(client, state):
    return client.wait_for_message(
        lambda message: message.get("method") == "fim-lsp/status" and message["params"]["state"] == state
    )["params"]


def test_invoked_request_returns_three_distinct_alternatives(start_server):
    lines = [LINE, "total = sum(values )", "total = 0", "total = sum(costs)", "total = len(values)"]
    with start_server(*lines) as client:
        assert request_texts(client) == ["sum(values)"]
        assert request_texts(client, (0, 8), INVOKED) == ["sum(values)", "0", "sum(costs)"]


def test_keystroke_starts_the_completion_and_the_request_reuses_it(start_server):
    with start_server(text="total = sum\n") as client:
        client.change_document(URI, (0, 11), (0, 11), "()")
        assert json.loads(wait_until(start_server.read_prompts)[0]).endswith("total = sum(")
        (item,) = client.wait_for_items(client.request_inline_completion(URI, (0, 12)))
        assert (item["insertText"], item["data"]) == ("values)", {"replacedAt": [6]})
        assert len(start_server.read_prompts()) == 1


def test_cursor_move_prefetches_the_completion(start_server, tmp_path):
    with start_server(options={"work_ahead": "always"}) as client:
        client.move_cursor(URI, (0, 8))
        wait_until(
            lambda: (tmp_path / "prefetch").exists() and (tmp_path / "prefetch").read_text().count("total = ") >= 2
        )
        assert request_texts(client) == ["sum(values)"]
        assert start_server.read_prompts() == []


def test_paste_starts_no_completion(start_server):
    with start_server() as client:
        client.change_document(URI, (1, 0), (1, 0), "pasted = 1")
        client.wait_for_response(client.send_request("shutdown", None))
        assert start_server.read_prompts() == []


def test_completion_extends_the_selected_menu_item(start_server):
    item_range = {"start": {"line": 0, "character": 8}, "end": {"line": 0, "character": 9}}
    context = {"triggerKind": 2, "selectedCompletionInfo": {"range": item_range, "text": "sum"}}
    with start_server(text="total = s\n") as client:
        params = {"textDocument": {"uri": URI}, "position": item_range["end"], "context": context}
        (item,) = client.wait_for_items(client.send_request("textDocument/inlineCompletion", params))
        assert (item["insertText"], item["range"]) == ("sum(values)", item_range)


def test_completion_menu_is_offered_only_without_inline_completion_support(start_server):
    with start_server() as client:
        assert "completionProvider" not in client.capabilities
    with start_server(text="total = sum(va)\n", capabilities={}) as client:
        assert "completionProvider" in client.capabilities
        params = {"textDocument": {"uri": URI}, "position": {"line": 0, "character": 14}}
        (item,) = client.wait_for_items(client.send_request("textDocument/completion", params))
        item_range = item["textEdit"]["range"]
        assert item["textEdit"]["newText"] == "values)"
        assert (item_range["start"]["character"], item_range["end"]["character"]) == (12, 15)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"enabled": False}, "Suggestions are off."),
        ({"languages": {"python": False}}, "Suggestions are off for python."),
        ({"languages": {"*": False, "go": True}}, "Suggestions are off for python."),
    ],
)
def test_enabled_and_languages_settings_apply_without_a_restart(start_server, settings, reason):
    with start_server() as client:
        assert request_texts(client)
        change_settings(client, **settings)
        assert wait_for_status(client, "off")["message"] == reason
        assert request_texts(client) == request_texts(client, (0, 8), INVOKED) == []
        assert len(start_server.read_prompts()) == 1
        change_settings(client, languages={"*": False, "python": True})
        assert request_texts(client)


def test_config_file_change_applies_at_the_next_request(config_file, start_server):
    with start_server("# total of all", text="# total\n") as client:
        assert request_texts(client, (0, 7))
        config_file.write_text("comments = false")
        assert request_texts(client, (0, 7)) == []


def test_invalid_config_file_disables_suggestions_until_it_is_fixed(config_file, start_server):
    with start_server() as client:
        assert request_texts(client)
        config_file.write_text("other_files = false\nblocks = False")
        assert request_texts(client) == []
        client.wait_for_message(lambda message: "line 2" in str(message) and "Suggestions are off." in str(message))
        config_file.write_text("other_files = false\nblocks = false")
        assert request_texts(client)


def test_snooze_expires_after_its_duration(start_server):
    with start_server() as client:
        wait_for_status(client, "ready")
        client.send_notification("fim-lsp/snooze", {"seconds": 600})
        assert request_texts(client) == []
        assert wait_for_status(client, "off")["message"].startswith("Snoozed until")
        client.send_notification("fim-lsp/snooze", {"seconds": 0.05})
        wait_for_status(client, "ready")
        assert request_texts(client)


def test_status_reports_the_model_the_latency_and_an_excluded_file(start_server):
    with start_server() as client:
        assert (
            wait_for_status(client, "ready").items()
            >= {"model": "scripted", "device": "cpu", "latencyMs": None}.items()
        )
        request_texts(client)
        assert wait_for_status(client, "ready")["latencyMs"] >= 0
        client.open_document("file:///project/.env", "")
        params = {"textDocument": {"uri": "file:///project/.env"}, "position": {"line": 0, "character": 0}}
        client.send_notification("fim-lsp/didMoveCursor", params)
        assert "secrets" in wait_for_status(client, "off")["message"]


def read_statistics(tmp_path):
    command = [sys.executable, "-m", "fim_lsp", "stats", "--json"]
    rows = json.loads(subprocess.check_output(command, env=os.environ | {"XDG_DATA_HOME": str(tmp_path)}))
    return [(row["language"], row["shown"], row["accepted"], row["characters_saved"]) for row in rows]


@pytest.mark.parametrize(
    ("insertions", "accepted", "characters"),
    [(["sum(values)"], 1, 11), (["s", "um", "(values)"], 1, 10), (list("sum(v"), 0, 0), (["len(values)"], 0, 0)],
)
def test_accepts_are_inferred_from_the_edits(start_server, tmp_path, insertions, accepted, characters):
    with start_server() as client:
        column = 8
        for text in insertions:
            request_texts(client, (0, column))
            client.change_document(URI, (0, column), (0, column), text)
            column += len(text)
    assert read_statistics(tmp_path) == [("python", 1, accepted, characters)]
    assert b"values" not in (tmp_path / "fim-lsp/stats.sqlite3").read_bytes()


def test_same_completion_on_another_line_counts_again_but_a_redo_does_not(start_server, tmp_path):
    with start_server(text="total = \ntotal = \n") as client:
        for row in (0, 1):
            request_texts(client, (row, 8))
            for end, text in [(8, "sum(values)"), (19, ""), (8, "sum(values)")]:
                client.change_document(URI, (row, 8), (row, end), text)
    assert read_statistics(tmp_path) == [("python", 2, 2, 22)]


def test_statistics_can_be_disabled(start_server, tmp_path):
    with start_server(options={"statistics": False}) as client:
        assert request_texts(client)
    assert not (tmp_path / "fim-lsp").exists()


def test_log_requests_setting_logs_statistics_without_user_text(start_server):
    def is_request_log(message):
        return message.get("method") == "window/logMessage" and message["params"]["message"].startswith("Completion: ")

    with start_server() as client:
        assert request_texts(client) == ["sum(values)"]
        change_settings(client, log_requests=True)
        client.request_inline_completion(URI, (0, 8), INVOKED)
        message = client.wait_for_message(is_request_log)["params"]["message"]
        assert json.loads(message.removeprefix("Completion: "))["stats"]["trigger"] == "invoked"
        assert "total" not in message and "values" not in message


def test_cursor_prompt_is_prefetched_again_after_a_next_edit_search(start_server, tmp_path):
    prefetch_log = tmp_path / "prefetch"
    prefetch_log.touch()
    with start_server(text="def area(width):\n    return 2 * width\n", options={"work_ahead": "always"}) as client:
        client.change_document(URI, (0, 14), (0, 14), "s")
        # Each prefetch sends two requests: one for the next characters, and one for the full prompt.
        wait_until(lambda: prefetch_log.read_text().count("\n") == 4)
    assert all(json.loads(line).endswith("def area(widths") for line in prefetch_log.read_text().splitlines())
