"""Next-edit suggestions through the real server, in clients with and without `fimLspFollowUps`."""

import os
import time
from contextlib import contextmanager

import pytest
from lsprotocol.types import TextDocumentItem

from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.lsp.next_edit_chain import find_applied_suggestion, rebase_suggestions
from fim_lsp.lsp.next_edit_controller import NEXT_EDIT_DEBOUNCE_SECONDS
from fim_lsp.lsp.workspace import Workspace
from fim_lsp.next_edit.edit_suggestion import EditSuggestion
from tests.fakes.rewriting_engine import build_rewriting_server_command
from tests.support.projects import write_files
from tests.support.waiting import wait_until

URI, OTHER_URI = "file:///nowhere/a.py", "file:///nowhere/b.py"
TEXT = 'def area(width):\n    """A nice width.\n\n    A width in metres.\n    """\n    x = 1\n    return "🎉" * width\n'
THREE_USES = "def area(width):\n    f(width)\n\n    g(width)\n\n\n    return width\n"
NO_USES = "def area(width):\n    return 1\n"
NEXT_EDIT_CAPABILITIES = {"experimental": {"fimLspFollowUps": True}}
DOCUMENT_CHANGES_CAPABILITIES = {"workspace": {"workspaceEdit": {"documentChanges": True}}}


def build_range(row, start, end, last_row=None):
    return {"start": {"line": row, "character": start}, "end": {"line": last_row or row, "character": end}}


@contextmanager
def start_with_rename(capabilities=None, rewrite_rules=None, text=TEXT, delay_seconds=0.0, env=None, **settings):
    """Start a server, open `text`, and replace columns 9 to 14 of its first line with `size`."""
    with LspClient(
        build_rewriting_server_command(rewrite_rules or {r"\* width": "* size"}, delay_seconds),
        env=os.environ | (env or {}),
    ) as client:
        client.initialize(settings, "utf-16", capabilities)
        client.open_document(URI, text)
        client.change_document(URI, (0, 9), (0, 14), "")
        for column, character in enumerate("size", 9):
            client.change_document(URI, (0, column), (0, column), character)
        yield client


def wait_for_params(client, method):
    return client.wait_for_message(lambda message: message.get("method") == method)["params"]


def wait_for_suggestion(client):
    return wait_for_params(client, "fim-lsp/followUp")["edit"]


def request_code_actions(client, target_range):
    params = {"textDocument": {"uri": URI}, "range": target_range, "context": {"diagnostics": []}}
    return client.wait_for_response(client.send_request("textDocument/codeAction", params))["result"]


def test_plugin_client_gets_a_versioned_suggestion_that_an_edit_clears():
    with start_with_rename(NEXT_EDIT_CAPABILITIES) as client:
        version = client._last_id
        change = wait_for_suggestion(client)
        assert change == {
            "textDocument": {"uri": URI, "version": version},
            "edits": [{"range": build_range(6, 18, 23), "newText": "size"}],
        }
        client.change_document(URI, (5, 0), (5, 0), "\n")
        assert wait_for_suggestion(client) is None
        assert wait_for_suggestion(client)["edits"][0]["range"] == build_range(7, 18, 23)


def test_accept_shows_the_next_suggestion_and_a_dismissed_one_is_not_repeated():
    with start_with_rename(NEXT_EDIT_CAPABILITIES, text=THREE_USES) as client:
        first = wait_for_suggestion(client)["edits"][0]["range"]
        client.send_notification("fim-lsp/didDismissFollowUp", {})
        second = wait_for_suggestion(client)["edits"][0]["range"]
        client.change_document(URI, *((end["line"], end["character"]) for end in second.values()), "size")
        third = wait_for_suggestion(client)["edits"][0]["range"]
        assert sorted(edit_range["start"]["line"] for edit_range in (first, second, third)) == [1, 3, 6]


def apply_document_edit(client, change):
    (edit,) = change["edits"]
    positions = ((position["line"], position["character"]) for position in edit["range"].values())
    client.change_document(change["textDocument"]["uri"], *positions, edit["newText"])


def test_accepts_advance_the_chain_without_clearing_it_or_calling_the_model(tmp_path):
    prompt_log = tmp_path / "prompts"
    prompt_log.touch()
    with start_with_rename(
        NEXT_EDIT_CAPABILITIES, text=THREE_USES, env={"REWRITER_PROMPTS": str(prompt_log)}
    ) as client:
        params = wait_for_params(client, "fim-lsp/followUp")
        prompts = prompt_log.read_text()
        for remaining_count in (3, 2, 1):
            assert (params["remaining"], params["done"]) == (remaining_count, False)
            assert prompt_log.read_text() == prompts
            apply_document_edit(client, params["edit"])
            # The reply to a later request shows that the next suggestion did not wait for the debounce.
            request_code_actions(client, build_range(0, 0, 0))
            assert any(message.get("method") == "fim-lsp/followUp" for message in client.received)
            params = wait_for_params(client, "fim-lsp/followUp")
        assert (params["edit"], params["remaining"], params["done"]) == (None, 0, True)


def test_rebase_shifts_rows_by_the_lines_that_the_applied_suggestion_adds():
    snapshot = DocumentSnapshot.from_file("a.py", "a\nb\nc")
    other = DocumentSnapshot.from_file("b.py", "a\nb\nc")
    for replacement, expected in ((None, "A\nC"), ("b\nb", "A\nb\nb\nC")):
        suggestions = [
            EditSuggestion(snapshot, {row: line}, 1.0) for row, line in ((1, replacement), (2, "C"), (0, "A"))
        ]
        suggestions.append(EditSuggestion(other, {2: "C"}, 1.0))
        for _ in range(3):
            edited = DocumentSnapshot.from_file("a.py", suggestions[0].edited_text)
            suggestions = rebase_suggestions(suggestions, find_applied_suggestion(suggestions, edited), edited)
        assert (edited.text, [suggestion.edited_text for suggestion in suggestions]) == (expected, ["a\nb\nC"])


def test_next_edit_is_suggested_in_another_open_file_but_not_in_a_secret_file():
    with start_with_rename(NEXT_EDIT_CAPABILITIES, {"width=": "size="}, NO_USES) as client:
        client.open_document("file:///nowhere/secrets.yaml", "area(width=2)\n", "python")
        client.open_document(OTHER_URI, "area(width=3)\n")
        assert wait_for_suggestion(client)["textDocument"] == {"uri": OTHER_URI, "version": 0}
        client.send_notification("fim-lsp/didDismissFollowUp", {})
        assert wait_for_suggestion(client) is None


def test_hidden_open_file_gets_no_next_edit() -> None:
    with start_with_rename(NEXT_EDIT_CAPABILITIES, {"width=": "size="}, NO_USES) as client:
        client.open_document("file:///nowhere/.startup.py", "area(width=2)\n")
        client.open_document(OTHER_URI, "area(width=3)\n")
        assert wait_for_suggestion(client)["textDocument"]["uri"] == OTHER_URI
        client.send_notification("fim-lsp/didDismissFollowUp", {})
        assert wait_for_suggestion(client) is None


def test_edit_is_compared_with_a_long_chain_in_linear_time() -> None:
    snapshot = DocumentSnapshot.from_file("a.py", "f(width)\n" * 40_000)
    suggestions = [EditSuggestion(snapshot, {row: "f(size)"}, 1.0) for row in range(0, 40_000, 4)]
    start_time = time.thread_time()
    assert find_applied_suggestion(suggestions, DocumentSnapshot.from_file("a.py", snapshot.text + "x")) is None
    assert time.thread_time() - start_time < 0.5


def test_git_ignored_open_file_gets_no_next_edit(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", ".gitignore": "local.py"})
    with LspClient(build_rewriting_server_command({"width=": "size="}, 0)) as client:
        client.initialize(capabilities=NEXT_EDIT_CAPABILITIES)
        for name, text in {"b.py": "area(width=3)\n", "local.py": "area(width=2)\n", "a.py": NO_USES}.items():
            client.open_document((tmp_path / name).as_uri(), text)
        client.change_document((tmp_path / "a.py").as_uri(), (0, 9), (0, 14), "size")
        assert wait_for_suggestion(client)["textDocument"]["uri"].endswith("/b.py")
        client.send_notification("fim-lsp/didDismissFollowUp", {})
        assert wait_for_suggestion(client) is None


@pytest.mark.parametrize("moves_before_edit", [False, True])
def test_next_edit_search_keeps_the_status_of_the_focused_file(moves_before_edit):
    with start_with_rename({"experimental": {"fimLspStatus": True}}, languages={"ruby": False}) as client:
        client.wait_for_message(lambda message: "'ready'" in str(message))
        client.open_document("file:///nowhere/c.rb", "", "ruby")
        if moves_before_edit:
            client.move_cursor("file:///nowhere/c.rb", (0, 0))
        client.change_document(URI, (5, 0), (5, 0), "    pasted = 1\n")
        if not moves_before_edit:
            client.move_cursor("file:///nowhere/c.rb", (0, 0))
        client.wait_for_message(lambda message: "off for ruby" in str(message))
        client.received.clear()
        time.sleep(3 * NEXT_EDIT_DEBOUNCE_SECONDS)
        request_code_actions(client, build_range(0, 0, 0))
        assert "'ready'" not in str(client.received)


def test_text_with_a_private_key_is_not_recorded_for_the_edit_history():
    workspace = Workspace(lambda *_: None, lambda: None)
    for key, is_recorded in (("none", True), ("-----BEGIN PRIVATE KEY-----\\n" + "A" * 64, False)):
        workspace.open_document(TextDocumentItem(URI, "python", 0, f'KEY = "{key}"\n'))
        assert bool(workspace.buffers[URI].checkpoint) == is_recorded


def test_generic_client_gets_a_hint_and_a_quick_fix_that_an_undo_clears():
    with start_with_rename(DOCUMENT_CHANGES_CAPABILITIES, text=TEXT.replace("\n", "\r\n")) as client:
        published = wait_for_params(client, "textDocument/publishDiagnostics")
        assert [(hint["severity"], hint["range"]) for hint in published["diagnostics"]] == [(4, build_range(6, 18, 23))]
        (fix,) = request_code_actions(client, build_range(6, 0, 0))
        (change,) = fix["edit"]["documentChanges"]
        assert (fix["kind"], change["textDocument"]["version"]) == ("quickfix", published["version"])
        assert change["edits"] == [{"range": build_range(6, 18, 23), "newText": "size"}]
        client.change_document(URI, (0, 9), (0, 13), "width")
        assert wait_for_params(client, "textDocument/publishDiagnostics")["diagnostics"] == []
        wait_until(lambda: not request_code_actions(client, build_range(1, 8, 8)))
        assert not request_code_actions(client, build_range(6, 0, 0))


@pytest.mark.parametrize(
    "target_range", [build_range(1, 8, 8), build_range(1, 0, 0, last_row=4)], ids=["docstring", "selection"]
)
def test_update_command_applies_all_edits_in_the_range(target_range):
    with start_with_rename(rewrite_rules={"width": "size"}, text=TEXT.replace("\n", "\r\n")) as client:
        wait_for_params(client, "textDocument/publishDiagnostics")
        assert not request_code_actions(client, build_range(5, 5, 5))
        action = request_code_actions(client, target_range)[-1]
        assert action["title"] == "Update from my change"
        assert not any("applyEdit" in str(message) for message in client.received)
        client.send_request("workspace/executeCommand", action["command"])
        expected = [
            {"range": edit_range, "newText": "size"} for edit_range in (build_range(1, 14, 19), build_range(3, 6, 11))
        ]
        assert wait_for_params(client, "workspace/applyEdit")["edit"]["changes"] == {URI: expected}


def test_reopening_a_document_clears_its_suggestions():
    with start_with_rename() as client:
        assert wait_for_params(client, "textDocument/publishDiagnostics")["diagnostics"]
        client.open_document(URI, "other\n" * 9)
        assert wait_for_params(client, "textDocument/publishDiagnostics")["diagnostics"] == []
        assert not request_code_actions(client, build_range(6, 0, 0))


def test_disabling_follow_ups_clears_the_suggestion_and_the_code_action():
    with start_with_rename(NEXT_EDIT_CAPABILITIES) as client:
        assert wait_for_suggestion(client) and request_code_actions(client, build_range(1, 8, 8))
        client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": {"follow_ups": False}}})
        assert wait_for_suggestion(client) is None and not request_code_actions(client, build_range(1, 8, 8))


def test_completion_is_answered_while_the_next_edit_search_stays_in_flight(tmp_path):
    # A rename that scopes resolve needs no model, so this changes a member's name.
    text = "x = self.width\n\ny = self.width\n\n\n    x = 1\n"
    prompt_log = tmp_path / "prompts"
    with start_with_rename(
        NEXT_EDIT_CAPABILITIES, text=text, delay_seconds=600, env={"REWRITER_PROMPTS": str(prompt_log)}
    ) as client:
        wait_until(prompt_log.exists)
        assert client.wait_for_items(client.request_inline_completion(URI, (5, 9))) == []
        assert client.wait_for_items(client.request_inline_completion(URI, (5, 8))) == []
        assert prompt_log.read_text().count("\n") == 1
