"""The names of methods, capabilities, commands and fields that clients use."""

from tests.compatibility.harness import make_position_params, make_text_edit

INLINE_CLIENT = {
    "textDocument": {"inlineCompletion": {}},
    "notebookDocument": {"synchronization": {}},
    "experimental": {"fimLspStatus": True, "fimLspFollowUps": True},
}
RENAME_SOURCE = """def compute_total(prices):
    total = sum(prices)
    print(total)
    print("done")
    return total
"""
RENAME_EDIT = make_text_edit(1, 4, 9, "amount")


def test_capabilities_completion_and_status(installation):
    path = installation.write_source("app.py", "total = \n")
    with installation.start_server(*installation.model_flags, capabilities=INLINE_CLIENT) as client:
        assert client.initialize_result["serverInfo"]["name"] == "fim-lsp"
        capabilities = client.initialize_result["capabilities"]
        assert {"inlineCompletionProvider", "notebookDocumentSync", "positionEncoding"} <= capabilities.keys()
        assert capabilities["textDocumentSync"]["change"] == 2
        assert "fim-lsp.updateFromChange" in capabilities["executeCommandProvider"]["commands"]
        assert {"quickfix", "refactor.rewrite"} <= set(capabilities["codeActionProvider"]["codeActionKinds"])

        client.wait_for_state("loading")
        status = client.wait_for_state("ready")
        assert {"state", "message", "percent", "model", "device", "latencyMs"} <= status.keys()
        assert status["device"] == "cpu"

        client.open_document(path)
        item = client.request_inline_items(path, 0, 8, invoked=True)[0]
        assert item["insertText"]
        assert item["range"]["end"] == {"line": 0, "character": 8}
        assert item["data"]["replacedAt"] == []
        client.wait_for_notification("fim-lsp/status", lambda params: params["latencyMs"] is not None)


def test_notifications_change_the_status(installation):
    path = installation.write_source("app.py", "total = \n")
    with installation.start_server(*installation.model_flags, capabilities=INLINE_CLIENT) as client:
        client.wait_for_state("ready")
        client.send_notification("fim-lsp/snooze", {"seconds": 600})
        client.wait_for_state("off")
        client.send_notification("fim-lsp/snooze", {"seconds": 0})
        client.wait_for_state("ready")

        settings = {"fim-lsp": {"languages": {"python": False}}}
        client.send_notification("workspace/didChangeConfiguration", {"settings": settings})
        client.open_document(path)
        client.send_notification("fim-lsp/didMoveCursor", make_position_params(path, 0, 8))
        assert "python" in client.wait_for_state("off")["message"]


def test_missing_model_gives_error_state(installation):
    with installation.start_server("--model", installation.root / "absent", capabilities=INLINE_CLIENT) as client:
        assert "absent" in client.wait_for_state("error")["message"]


def test_dismissed_suggestion_is_not_repeated(installation):
    path = installation.write_source("app.py", "total = \n")
    flags = [*installation.model_flags, "--min-probability", "0"]
    with installation.start_server(*flags, capabilities=INLINE_CLIENT) as client:
        client.open_document(path)
        assert client.request_inline_items(path, 0, 8, invoked=True)
        assert client.request_inline_items(path, 0, 8, invoked=False)
        client.send_notification("fim-lsp/didDismiss", make_position_params(path, 0, 8))
        assert client.request_inline_items(path, 0, 8, invoked=False) == []


def test_next_edit_notifications(installation):
    path = installation.write_source("app.py", RENAME_SOURCE)
    with installation.start_server(*installation.model_flags, capabilities=INLINE_CLIENT) as client:
        client.wait_for_state("ready")
        client.open_document(path)
        client.change_document(path, 2, [RENAME_EDIT])
        first = client.wait_for_notification("fim-lsp/followUp")
        assert (first["remaining"], first["done"]) == (2, False)
        assert first["edit"]["textDocument"] == {"uri": path.as_uri(), "version": 2}

        client.send_notification("fim-lsp/didDismissFollowUp", {})
        second = client.wait_for_notification("fim-lsp/followUp")
        assert second["edit"]["edits"][0]["range"]["start"]["line"] == 4

        client.change_document(path, 3, second["edit"]["edits"])
        last = client.wait_for_notification("fim-lsp/followUp")
        assert (last["edit"], last["remaining"], last["done"]) == (None, 0, True)


def test_generic_client_gets_completion_diagnostics_and_code_actions(installation):
    path = installation.write_source("app.py", RENAME_SOURCE)
    with installation.start_server(*installation.model_flags) as client:
        assert {".", "(", "["} <= set(
            client.initialize_result["capabilities"]["completionProvider"]["triggerCharacters"]
        )
        client.open_document(path)
        assert client.send_request("textDocument/completion", make_position_params(path, 5, 0))["isIncomplete"]

        client.change_document(path, 2, [RENAME_EDIT])
        hint = client.wait_for_notification("textDocument/publishDiagnostics")["diagnostics"][0]
        assert (hint["source"], hint["severity"]) == ("fim-lsp", 4)

        selection = make_text_edit(2, 0, 16, "")["range"]
        params = {"textDocument": {"uri": path.as_uri()}, "range": selection, "context": {"diagnostics": []}}
        actions = {action["kind"]: action for action in client.send_request("textDocument/codeAction", params)}
        assert actions["quickfix"]["edit"]["changes"][path.as_uri()]
        command = actions["refactor.rewrite"]["command"]
        assert (command["command"], command["arguments"]) == ("fim-lsp.updateFromChange", [path.as_uri(), selection])

        client.send_request("workspace/executeCommand", {name: command[name] for name in ("command", "arguments")})
        assert client.wait_for_notification("workspace/applyEdit")["edit"]["changes"][path.as_uri()]
