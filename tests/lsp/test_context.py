"""Cross-file context, recent edits and rejections, in the real server with a ground-truth engine."""

import json
import os
from contextlib import contextmanager

import pytest

from fim_lsp.benchmarks.lsp_client import INVOKED, LspClient
from fim_lsp.retrieval.bm25_index import PAUSE_SECONDS
from tests.fakes.ground_truth_engine import build_ground_truth_server_command
from tests.support.projects import write_files
from tests.support.waiting import wait_until

SIMILAR_CODE = "ledger = open_ledger(path)\nledger.lock_for_audit()\n"
LINE = "total = sum(values)"


@pytest.fixture
def start_server(tmp_path):
    @contextmanager
    def start_client(text, folders=(tmp_path / "project",)):
        environment = os.environ | {"FAKE_PROMPT_LOG": str(tmp_path / "prompts")}
        with LspClient(build_ground_truth_server_command(LINE, "total = 0"), env=environment) as client:
            client.initialize({"work_ahead": "never"}, folders=folders)
            client.uri = (tmp_path / "project/app.py").as_uri()
            client.open_document(client.uri, text)
            yield client

    return start_client


def request_texts(client, position, *trigger):
    return [
        item["insertText"]
        for item in client.wait_for_items(client.request_inline_completion(client.uri, position, *trigger))
    ]


def request_prompt(client, tmp_path, position=(1, 0)):
    request_texts(client, position, INVOKED)
    return json.loads((tmp_path / "prompts").read_text().splitlines()[-1])


def test_workspace_is_indexed_in_the_background(start_server, tmp_path):
    write_files(tmp_path, {"project/books.py": SIMILAR_CODE})
    with start_server("ledger = open_ledger(other)\n") as client:

        def reopen_and_request_prompt():
            client.open_document(client.uri, "ledger = open_ledger(other)\n")
            return request_prompt(client, tmp_path)

        # Each request pauses the indexer, so faster polling would starve it.
        wait_until(lambda: "lock_for_audit" in reopen_and_request_prompt(), interval_seconds=3 * PAUSE_SECONDS)


@pytest.mark.parametrize("in_workspace", [True, False])
def test_open_file_context_uses_the_editor_text(start_server, tmp_path, in_workspace):
    write_files(tmp_path, {"project/books.py": SIMILAR_CODE.replace("audit", "disk")})
    workspace_folders = [tmp_path / "project"] if in_workspace else []
    with start_server("ledger = open_ledger(other)\n", workspace_folders) as client:
        client.open_document((tmp_path / "project/books.py").as_uri(), SIMILAR_CODE.replace("\n", "\r\n"))
        prompt = request_prompt(client, tmp_path)
        assert SIMILAR_CODE in prompt and "disk" not in prompt


@pytest.mark.parametrize("name", ["project/.env", "project/local.py", "project/link.py", "other/books.py"])
def test_secret_ignored_or_external_open_file_provides_no_context(start_server, tmp_path, name):
    write_files(tmp_path, {"project/.gitignore": "local.py", "outside.py": SIMILAR_CODE})
    (tmp_path / "project/link.py").symlink_to(tmp_path / "outside.py")
    with start_server("ledger = open_ledger(other)\n") as client:
        uri = (tmp_path / name).as_uri()
        client.open_document(uri, SIMILAR_CODE, "python")
        client.change_document(uri, (2, 0), (2, 0), "lock_for_audit = 1")
        assert "lock_for_audit" not in request_prompt(client, tmp_path)


def test_recent_edit_in_another_file_is_in_the_prompt(start_server, tmp_path):
    with start_server("import os\n") as client:
        uri = (tmp_path / "project/limits.py").as_uri()
        client.open_document(uri, "OLD = 1\n\n\n")
        for row, line in [(2, "RETRIES = 5\n"), (3, "PAUSE = 2")]:
            for column, character in enumerate(line):
                client.change_document(uri, (row, column), (row, column), character)
        assert request_prompt(client, tmp_path).startswith("<|fim_prefix|>RETRIES = 5\nPAUSE = 2\n<|fim_suffix|>")


@pytest.mark.parametrize(("name", "language"), [("vars.py", "dotenv"), ("compose.yaml", "yaml"), ("main.go", "go")])
def test_recent_edit_in_a_closed_secret_or_other_language_file_is_not_in_the_prompt(
    start_server, tmp_path, name, language
):
    write_files(tmp_path, {f"project/{name}": "PASS=canary\n"})
    with start_server("import os\n") as client:
        uri = (tmp_path / "project" / name).as_uri()
        client.open_document(uri, "\n", language)
        client.change_document(uri, (0, 0), (0, 0), "PASS=canary")
        client.send_notification("textDocument/didClose", {"textDocument": {"uri": uri}})
        assert "canary" not in request_prompt(client, tmp_path)


def test_dismissed_completion_is_suppressed_on_its_line_unless_invoked(start_server):
    with start_server("total = \ntotal = \n") as client:
        assert request_texts(client, (0, 8)) == ["sum(values)"]
        params = {"textDocument": {"uri": client.uri}, "position": {"line": 0, "character": 8}}
        client.send_notification("fim-lsp/didDismiss", params)
        client.change_document(client.uri, (0, 8), (0, 8), "s")
        assert request_texts(client, (0, 9)) == []
        assert request_texts(client, (0, 9), INVOKED) == ["um(values)"]
        assert request_texts(client, (1, 8)) == ["sum(values)"]


@pytest.mark.parametrize(
    ("deletions", "cursor", "expected"),
    [
        ([(8, 19)], 8, []),
        ([(18, 19), (17, 18), (16, 17), (15, 16)], 15, []),
        ([(15, 16)] * 4, 15, []),
        ([(18, 19), (17, 18)], 17, ["s)"]),
    ],
    ids=["undo", "backspace", "delete", "typo"],
)
def test_deleted_text_is_not_suggested_again(start_server, deletions, cursor, expected):
    with start_server(LINE + "\n") as client:
        for start, end in deletions:
            client.change_document(client.uri, (0, start), (0, end), "")
        assert request_texts(client, (0, cursor)) == expected
