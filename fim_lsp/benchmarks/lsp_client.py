"""A minimal blocking LSP client. It shares no code with the server, so it observes only what an editor can."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

SERVER_COMMAND = (sys.executable, "-P", "-m", "fim_lsp", "serve")
# The values of InlineCompletionTriggerKind.
INVOKED = 1
AUTOMATIC = 2

Message = dict[str, Any]


class LspClient:
    def __init__(self, command: Sequence[str] = SERVER_COMMAND, **process_options: Any) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **process_options)
        self.received: list[Message] = []
        self._last_id = 0

    def __enter__(self) -> "LspClient":
        return self

    def __exit__(self, *exception_info: Any) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        self.process.wait()
        self.process.__exit__(*exception_info)

    def initialize(
        self,
        options: Any = None,
        encoding: str = "utf-32",
        capabilities: Message | None = None,
        folders: Sequence[Path] = (),
    ) -> Message:
        default_capabilities = {"general": {"positionEncodings": [encoding]}, "window": {"workDoneProgress": True}}
        capabilities = default_capabilities | (capabilities or {})
        params = {"processId": None, "capabilities": capabilities, "initializationOptions": options}
        params["workspaceFolders"] = [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]
        result = self.wait_for_response(self.send_request("initialize", params))["result"]
        self.send_notification("initialized", {})
        return result

    def open_document(self, uri: str, text: str, language_id: str = "") -> None:
        item = {"uri": uri, "languageId": language_id, "version": 0, "text": text}
        self.send_notification("textDocument/didOpen", {"textDocument": item})

    def change_document(self, uri: str, start: tuple[int, int], end: tuple[int, int], text: str) -> None:
        change = {"range": {"start": _to_lsp_position(start), "end": _to_lsp_position(end)}, "text": text}
        document = {"uri": uri, "version": self._allocate_id()}
        self.send_notification("textDocument/didChange", {"textDocument": document, "contentChanges": [change]})

    def request_inline_completion(self, uri: str, position: tuple[int, int], trigger: int = AUTOMATIC) -> int:
        params = {
            "textDocument": {"uri": uri},
            "position": _to_lsp_position(position),
            "context": {"triggerKind": trigger},
        }
        return self.send_request("textDocument/inlineCompletion", params)

    def move_cursor(self, uri: str, position: tuple[int, int]) -> None:
        self.send_notification(
            "fim-lsp/didMoveCursor", {"textDocument": {"uri": uri}, "position": _to_lsp_position(position)}
        )

    def wait_for_items(self, request_id: int) -> list[Message]:
        return self.wait_for_response(request_id)["result"]["items"]

    def send_notification(self, method: str, params: Any) -> None:
        self._write_message({"method": method, "params": params})

    def send_request(self, method: str, params: Any) -> int:
        self._write_message({"id": self._allocate_id(), "method": method, "params": params})
        return self._last_id

    def wait_for_response(self, request_id: int) -> Message:
        return self.wait_for_message(lambda message: message.get("id") == request_id and "method" not in message)

    def wait_for_message(self, predicate: Callable[[Message], bool]) -> Message:
        """Return the first message that satisfies `predicate`, buffered or new. The others stay in `received`."""
        for index, message in enumerate(self.received):
            if predicate(message):
                return self.received.pop(index)
        while True:
            message = self._read_message()
            if predicate(message):
                return message
            self.received.append(message)

    def _allocate_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _write_message(self, message: Message) -> None:
        self.send_body(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def send_body(self, body: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _read_message(self) -> Message:
        """Read one message. A request from the server is answered with a null result."""
        stdout = self.process.stdout
        assert stdout
        headers = dict(line.split(b": ") for line in iter(lambda: stdout.readline().strip(), b""))
        if not headers:
            raise EOFError("the server closed its stdout")
        message = json.loads(stdout.read(int(headers[b"Content-Length"])))
        if "method" in message and "id" in message:
            self._write_message({"id": message["id"], "result": None})
        return message


def _to_lsp_position(position: tuple[int, int]) -> dict[str, int]:
    return {"line": position[0], "character": position[1]}
