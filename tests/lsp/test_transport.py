"""Invalid messages: each request gets one response, and an out-of-sync document gets no completions."""

import json

import psutil
import pytest

from fim_lsp.common.limits import MAX_TEXT_BYTES
from tests.lsp.test_server import URI, get_item_range, start_server

DID_CHANGE_MESSAGE = {"jsonrpc": "2.0", "method": "textDocument/didChange"}


def has_completion(client, uri=URI):
    return bool(client.wait_for_items(client.request_inline_completion(uri, (0, 4))))


@pytest.mark.parametrize(
    "body",
    [
        b'{"jsonrpc": "2.0", "id": 900, "method": "textDocument/inlineCompletion", "params": {"position": 1}}',
        b'{"jsonrpc": "2.0", "id": 900, "method": "textDocument/inlineCompletion", "params": {',
        b'{"jsonrpc": "2.0", "id": 900, "method": "no/such"}',
        b'{"jsonrpc": "2.0", "id": 900, "method": []}',
        b'{"jsonrpc": "1.0", "id": 900, "method": "shutdown"}',
        b'{"id": 900, "method": "shutdown"}',
        b'{"jsonrpc": "2.0", "id": 900, "method": "x", "params": %s}' % (b"[" * 100_000 + b"]" * 100_000),
    ],
    ids=lambda body: body[:70].decode(),
)
def test_invalid_request_gets_one_error_and_the_server_continues(body):
    with start_server("1") as client:
        client.open_document(URI, "x = \n")
        for invalid_body in (b"[]", b"7", b"\xff\xfe", body):
            client.send_body(invalid_body)
        assert has_completion(client)
        assert ["error" in message for message in client.received if message.get("id") == 900] == [True]
        assert "internal error" not in str(client.received)


def test_request_after_shutdown_is_rejected():
    with start_server("1") as client:
        client.wait_for_response(client.send_request("shutdown", None))
        assert client.wait_for_response(client.request_inline_completion(URI, (0, 0)))["error"]["code"] == -32600


@pytest.mark.parametrize(
    ("change", "truncated_byte_count", "reason"),
    [({"range": 1}, 0, "wrong parameters"), ({"text": "a"}, 3, "is not JSON"), (None, 0, "limit of 32 MB")],
)
def test_document_that_missed_an_edit_gets_no_completion_until_reopened(change, truncated_byte_count, reason):
    with start_server("1") as client:
        for uri in (URI, URI + "i"):
            client.open_document(uri, "x = \n")
        assert has_completion(client)
        initial_rss = psutil.Process(client.process.pid).memory_info().rss
        changes = [change or {"text": "a" * 2 * MAX_TEXT_BYTES}]
        body = json.dumps(
            DID_CHANGE_MESSAGE | {"params": {"contentChanges": changes, "textDocument": {"uri": URI, "version": 9}}}
        )
        client.send_body(body[: len(body) - truncated_byte_count].encode())
        assert not has_completion(client) and has_completion(client, URI + "i")
        assert (
            reason
            in client.wait_for_message(lambda message: message.get("method") == "window/showMessage")["params"][
                "message"
            ]
        )
        assert psutil.Process(client.process.pid).memory_info().rss < initial_rss + MAX_TEXT_BYTES
        client.open_document(URI, "x = \n")
        assert has_completion(client)


def test_invalid_utf8_bytes_preserve_columns():
    with start_server("1)", encoding="utf-8") as client:
        client.open_document(URI, "")
        params = {"textDocument": {"uri": URI, "version": 9}, "contentChanges": [{"text": "f('@@', )"}]}
        client.send_body(json.dumps(DID_CHANGE_MESSAGE | {"params": params}).encode().replace(b"@", b"\xe9"))
        (item,) = client.wait_for_items(client.request_inline_completion(URI, (0, 8)))
        assert get_item_range(item) == [(0, 8), (0, 9)]
