"""The real server over stdio, with a scripted engine."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from fim_lsp.benchmarks.lsp_client import INVOKED, LspClient
from tests.fakes.scripted_engine import build_server_command

URI = "file:///project/a.py"


@contextmanager
def start_server(*scripts, delay_seconds=0.0, encoding="utf-16", options=None):
    with LspClient(build_server_command(*scripts, delay_seconds=delay_seconds), stderr=subprocess.PIPE) as client:
        client.capabilities = client.initialize(options, encoding)["capabilities"]
        yield client


def read_prompts(client):
    """Stop the server, and return the prompts that its engine received."""
    client.process.stdin.close()
    return [json.loads(line) for line in client.process.stderr]


def get_item_range(item):
    return [(end["line"], end["character"]) for end in (item["range"]["start"], item["range"]["end"])]


@pytest.mark.parametrize(("encoding", "column"), [("utf-8", 22), ("utf-16", 16), ("utf-32", 15)])
def test_columns_use_the_negotiated_position_encoding(encoding, column):
    with start_server("me)", encoding=encoding) as client:
        assert client.capabilities["positionEncoding"] == encoding
        assert client.capabilities["textDocumentSync"]["change"] == 2
        assert "inlineCompletionProvider" in client.capabilities
        client.open_document(URI, "name = 'Ada'\nprint('🎉你好', n)\n")
        client.change_document(URI, (1, column - 1), (1, column - 1), "a")
        (item,) = client.wait_for_items(client.request_inline_completion(URI, (1, column)))
        assert (item["insertText"], get_item_range(item)) == ("me)", [(1, column), (1, column + 1)])
        assert read_prompts(client)[0].endswith("print('🎉你好', na")


def test_crlf_and_bom_do_not_change_the_prompt_or_the_completion():
    normalized_text = "def clip(v, lo, hi):\n    if v < lo:\n        return lo\n    \n"
    with start_server("if v > hi:\r\n        return hi") as client:
        items = []
        for index, text in enumerate(
            [normalized_text, "\ufeff" + normalized_text.replace("\n", "\r\n"), normalized_text.replace("\n", "\r")]
        ):
            client.open_document(f"untitled:Untitled-{index}", text, "python")
            items += client.wait_for_items(
                client.request_inline_completion(f"untitled:Untitled-{index}", (3, 4), INVOKED)
            )
        assert items == [items[0]] * 3
        assert items[0]["insertText"] == "if v > hi:\n        return hi"
        assert len(set(read_prompts(client))) == 1


@pytest.mark.parametrize(("character", "script"), [("e", "shold"), ("x", "yz")])
def test_newer_request_supersedes_the_older_one(character, script):
    with start_server("eshold", script, delay_seconds=0.3) as client:
        client.open_document(URI, "threshold = 3\nprint(thr)\n")
        superseded_id = client.request_inline_completion(URI, (1, 9))
        client.process.stderr.readline()
        client.change_document(URI, (1, 9), (1, 9), character)
        (item,) = client.wait_for_items(client.request_inline_completion(URI, (1, 10)))
        assert (item["insertText"], get_item_range(item)) == (script, [(1, 10), (1, 10)])
        assert client.wait_for_items(superseded_id) == []
        assert not [message for message in client.received if message.get("id") == superseded_id]


def test_completion_for_changed_text_is_not_sent():
    with start_server("eshold", delay_seconds=0.3) as client:
        client.open_document(URI, "thr\n")
        request_id = client.request_inline_completion(URI, (0, 3))
        client.change_document(URI, (0, 3), (0, 3), "x")
        assert client.wait_for_items(request_id) == []


def test_keystroke_burst_completes_only_the_last_request():
    with start_server("alue", delay_seconds=0.5) as client:
        client.open_document(URI, "\n")
        request_ids = []
        for column in range(10):
            client.change_document(URI, (0, column), (0, column), "v")
            request_ids.append(client.request_inline_completion(URI, (0, column + 1)))
        assert [len(client.wait_for_items(request_id)) for request_id in request_ids] == [0] * 9 + [1]


def test_cancelled_request_gets_a_request_cancelled_error():
    with start_server("value", delay_seconds=600) as client:
        client.open_document(URI, "x = \n")
        request_id = client.request_inline_completion(URI, (0, 4))
        client.send_notification("$/cancelRequest", {"id": request_id})
        assert client.wait_for_response(request_id)["error"]["code"] == -32800


def test_unopened_file_gets_no_completion(tmp_path):
    (tmp_path / "a.py").write_text("x = \n")
    with start_server("value") as client:
        assert client.wait_for_items(client.request_inline_completion((tmp_path / "a.py").as_uri(), (0, 4))) == []


def test_open_env_file_reaches_no_prompt_or_log():
    with start_server("os.environ") as client:
        for uri in ("file:///project/.env", "vscode-remote://host/project/%2Eenv.local"):
            client.open_document(uri, "API_TOKEN=canary-7f3q-not-real\n")
            assert client.wait_for_items(client.request_inline_completion(uri, (1, 0), INVOKED)) == []
        client.send_notification(
            "textDocument/didOpen", {"textDocument": {"text": "canary-7f3q, in a malformed message"}}
        )
        client.open_document(URI, "import os\nAPI_TOKEN = \n")
        assert client.wait_for_items(client.request_inline_completion(URI, (1, 12)))
        (prompt,) = read_prompts(client)
        assert "canary" not in prompt + json.dumps(client.received)


def test_notebook_cell_prompt_includes_the_surrounding_cells():
    def build_cell(name, text, language="python"):
        return {
            "uri": f"vscode-notebook-cell:/trip.ipynb#{name}",
            "languageId": language,
            "version": 0,
            "text": text,
        }

    def list_cells(cells):
        return [{"kind": 2, "document": item["uri"]} for item in cells]

    cells = [
        build_cell("a", "zebra_miles = 41\n"),
        build_cell("b", "Prose", "markdown"),
        build_cell("c", "print(zebra)\n"),
    ]
    notebook = {"uri": "file:///trip.ipynb", "version": 0}
    added_cells = [build_cell("d", "done()")]
    keystroke = {"range": {"start": {"line": 0, "character": 11}, "end": {"line": 0, "character": 11}}, "text": "_"}
    change = {
        "structure": {
            "array": {"start": 3, "deleteCount": 0, "cells": list_cells(added_cells)},
            "didOpen": added_cells,
        },
        "textContent": [{"document": {"uri": cells[2]["uri"], "version": 1}, "changes": [keystroke]}],
    }
    with start_server("miles") as client:
        opened_notebook = notebook | {"notebookType": "jupyter-notebook", "cells": list_cells(cells)}
        client.send_notification(
            "notebookDocument/didOpen", {"notebookDocument": opened_notebook, "cellTextDocuments": cells}
        )
        client.send_notification(
            "notebookDocument/didChange", {"notebookDocument": notebook, "change": {"cells": change}}
        )
        (item,) = client.wait_for_items(client.request_inline_completion(cells[2]["uri"], (0, 12)))
        assert get_item_range(item) == [(0, 12), (0, 12)]
        assert read_prompts(client)[0].endswith("done()<|fim_middle|>zebra_miles = 41\n\nprint(zebra_")


def test_small_file_is_served_after_a_huge_one():
    with start_server("42") as client:
        client.open_document("file:///bundle.min.js", "var z=0;" * 200_000 + "var b=;" + "var z=0;" * 200_000)
        items = client.wait_for_items(client.request_inline_completion("file:///bundle.min.js", (0, 1_600_006)))
        assert items[0]["insertText"] == "42"
        client.open_document(URI, "x = \n")
        assert client.wait_for_items(client.request_inline_completion(URI, (0, 4)))[0]["insertText"] == "42"


def test_invalid_setting_is_reported_and_completions_continue():
    with start_server("value", options={"layout": "sideways"}) as client:
        shown_message = client.wait_for_message(lambda message: message.get("method") == "window/showMessage")
        assert "`layout`" in shown_message["params"]["message"]
        client.open_document(URI, "x = \n")
        assert client.wait_for_items(client.request_inline_completion(URI, (0, 4)))


def test_server_exits_with_zero_after_shutdown_and_exit():
    with start_server("value") as client:
        assert client.wait_for_response(client.send_request("shutdown", None))["result"] is None
        client.send_notification("exit", None)
        assert client.process.wait(10) == 0


def test_server_imports_no_model_library():
    code = "import sys, fim_lsp.cli.main, fim_lsp.cli.serve; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pygls" in modules
    assert not {"torch", "transformers", "tokenizers", "numpy"} & set(modules)
