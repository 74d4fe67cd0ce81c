"""Unusual texts, paths and environments."""

import os
import re
import resource
import subprocess
import time
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol.types import Position

from fim_lsp.benchmarks.lsp_client import INVOKED, SERVER_COMMAND, LspClient
from fim_lsp.common.text import normalize_text
from fim_lsp.completion.context import Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.document.text_document import TextDocument
from fim_lsp.lsp.to_protocol import to_inline_completion_item
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.project import ProjectRegistry
from tests.document.test_text_document import CODE_UNIT_COUNTERS, offset_to_position
from tests.fakes.scripted_engine import ScriptedEngine, build_server_command, get_completion
from tests.lsp.test_server import URI, read_prompts, start_server
from tests.support.projects import write_files

FRAGMENTS = [
    "f(",
    ")",
    "'",
    '"""',
    "[",
    "]",
    "if a:",
    "    ",
    "\t",
    " ",
    "x",
    "# ",
    "é",
    "e\u0301",
    "你",
    "🎉",
    "\f",
    "\u2028",
]
TEXT = st.lists(st.sampled_from([*FRAGMENTS, "\n", "\r\n", "\r"]), max_size=8).map("".join)


@settings(max_examples=600, deadline=None, derandomize=True)
@given(st.sampled_from(["", "\ufeff"]), TEXT, TEXT, TEXT, st.sampled_from(list(CODE_UNIT_COUNTERS)), st.booleans())
def test_item_replaces_whole_characters_on_its_line_and_keeps_all_user_text(
    bom, prefix, suffix, script, encoding, invoked
):
    prefix = bom + prefix
    if prefix.endswith("\r"):
        suffix = suffix.lstrip("\n")
    document = TextDocument(prefix + suffix, encoding)
    cursor = offset_to_position(prefix + suffix, len(prefix), encoding)
    pipeline = CompletionPipeline(ScriptedEngine(normalize_text(script)), Settings(), "a.py")
    suggestion = get_completion(pipeline, *document.split_at(cursor), Trigger.INVOKED if invoked else Trigger.AUTOMATIC)
    if not suggestion:
        return
    item = to_inline_completion_item(document, cursor, suggestion, None)
    line = re.split("\r\n|\r|\n", prefix + suffix)[cursor.line]
    columns = {(cursor.line, CODE_UNIT_COUNTERS[encoding](line[:index])): index for index in range(len(line) + 1)}
    start, end = (columns[tuple(item["range"][side].values())] for side in ("start", "end"))
    assert start <= columns[cursor.line, cursor.character] <= end and "\r" not in item["insertText"]
    inserted_characters = iter(item["insertText"])
    assert all(character in inserted_characters for character in "".join(line[start:end].split()))


@pytest.mark.parametrize("directory", ["file:///C%3A/Users/Zo%C3%AB/my%20app", "file:///c:/Users/Zoë/my app"])
def test_windows_uris_get_completions_except_for_secret_files(directory):
    with start_server("1") as client:
        for name, count in (("a.py", 1), (".env", 0)):
            client.open_document(f"{directory}/{name}", "x = \n")
            assert len(client.wait_for_items(client.request_inline_completion(f"{directory}/{name}", (0, 4)))) == count


def test_each_workspace_folder_with_spaces_and_accents_uses_its_own_preamble(tmp_path):
    folders = [tmp_path / "my app", tmp_path / "cafe\u0301 é 100%"]
    with LspClient(build_server_command("1"), stderr=subprocess.PIPE) as client:
        client.initialize(folders=folders)
        for index, directory in enumerate(folders):
            write_files(directory, {".fimprimer": f"primer{index}\n"})
            uri = (directory / "a.py").as_uri()
            client.open_document(uri, "x = \n")
            assert client.wait_for_items(client.request_inline_completion(uri, (0, 4)))
        assert [re.findall(r"primer\d", prompt) for prompt in read_prompts(client)] == [["primer0"], ["primer1"]]


def test_nfd_and_nfc_text_give_the_same_prompt_and_completion(tmp_path):
    files = {".fimprimer": "# Zoë's\n", "menu.py": "def crème(thé):\n    return thé\n"}
    source = "from menu import crème\nx = crème('é')\n"
    results = []
    for form in ("NFC", "NFD"):
        directory = tmp_path / form / "app"
        write_files(directory, {name: normalize(form, text) for name, text in files.items()})
        line_prefix = normalize(form, "x = crème('é")
        engine = ScriptedEngine("té')")
        project = ProjectRegistry(lambda directory=directory: [directory]).get_project(str(directory / "a.py"))
        project.wait_until_indexed()
        document = TextDocument(normalize(form, source), "utf-32")
        cursor = Position(1, len(line_prefix))
        pipeline = CompletionPipeline(engine, Settings(), str(directory / "a.py"), project=project)
        item = to_inline_completion_item(document, cursor, get_completion(pipeline, *document.split_at(cursor)), None)
        assert [side["character"] - len(line_prefix) for side in item["range"].values()] == [0, 2]
        results.append((item["insertText"], render_prompt(engine.requests[0].prompt, engine.requests[0].forced_prefix)))
    assert results[0] == results[1] and all(word in results[0][1] for word in ("Zoë", "(thé)", "('é"))


DEPTH = 100_000
PATHOLOGICAL_DOCUMENTS = {
    "brackets.py": ("x = " + "[\n" * DEPTH, "\n" + "]\n" * DEPTH),
    "brackets.json": ("[\n" * DEPTH, "\n" + "]\n" * DEPTH),
    "blocks.js": ("if (a) {\n" * DEPTH, "\n" + "}\n" * DEPTH),
    "tags.html": ("<div>\n" * DEPTH, "\n" + "</div>\n" * DEPTH),
    "chain.go": ("package a\nvar x = " + "a +\n" * DEPTH, "\n" + "a +\n" * DEPTH + "a\n"),
    "quotes.md": ("> " * DEPTH + "\n", "\n"),
    "spaces.py": (" " * 10 * DEPTH, "\n"),
    "word.py": ("x = " + "é" * 10 * DEPTH, "\n"),
}


@pytest.mark.parametrize("name", PATHOLOGICAL_DOCUMENTS)
def test_deep_nesting_and_very_long_lines_stay_within_resource_limits(name):
    def limit_resources():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    prefix, suffix = PATHOLOGICAL_DOCUMENTS[name]
    with LspClient(
        build_server_command("b = 1\nc = 2"), preexec_fn=limit_resources, stderr=subprocess.DEVNULL
    ) as client:
        client.initialize()
        uri = f"file:///project/{name}"
        client.open_document(uri, prefix + suffix)
        row = prefix.count("\n")
        column = len(prefix.rpartition("\n")[2])
        client.wait_for_items(client.request_inline_completion(uri, (row, column), INVOKED))
        for offset, character in enumerate(" ab"):
            client.change_document(uri, (row, column + offset), (row, column + offset), character)
            client.wait_for_items(client.request_inline_completion(uri, (row, column + offset + 1)))
        time.sleep(0.5)  # Let the next-edit search run.
        client.open_document(URI, "x = \n")
        assert client.wait_for_items(client.request_inline_completion(URI, (0, 4)))
        assert "internal error" not in str(client.received)


def test_read_only_home_only_disables_the_converted_weights_cache(own_engines, tiny_model):
    unwritable_paths = dict.fromkeys(
        ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HOME"], "/proc/none"
    )
    with LspClient(
        [*SERVER_COMMAND, "--device=cpu", "--model", str(tiny_model)], env=os.environ | unwritable_paths
    ) as client:
        client.initialize()
        client.open_document(URI, "x = \n")
        assert client.wait_for_items(client.request_inline_completion(URI, (0, 4), INVOKED))
        shown_messages = [
            message["params"]["message"] for message in client.received if message.get("method") == "window/showMessage"
        ]
        assert len(shown_messages) == 1 and "cannot be cached" in shown_messages[0]
    assert client.process.returncode == 0
