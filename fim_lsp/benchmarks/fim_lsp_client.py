"""The typing replay's `CompletionClient` for fim-lsp, which uses the real server over stdio."""

import time
from os.path import commonprefix
from pathlib import Path

from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.benchmarks.typing_replay import TimedCompletion
from fim_lsp.common.errors import UserError
from fim_lsp.datasets.replay_samples import ReplaySample

MESSAGE_TYPE_ERROR = 1


class FimLspClient:
    def __init__(self, client: LspClient, settings: dict[str, object], workspace_folders: list[Path]) -> None:
        self._client = client
        self.pid = client.process.pid
        self._active_uri = ""
        self._texts_by_uri: dict[str, str] = {}
        start_time = time.perf_counter()
        client.initialize(settings, folders=workspace_folders)
        self.initialize_ms = (time.perf_counter() - start_time) * 1000
        self.description = self._wait_until_ready()

    def open_sample(self, sample: ReplaySample, prefix: str) -> None:
        if self._active_uri in self._texts_by_uri:
            self.close_document()
        self.open_additional_sample(sample, prefix)

    def open_additional_sample(self, sample: ReplaySample, prefix: str) -> str:
        """Open `sample` without closing the active document, and return its URI."""
        uri = Path(sample.path).as_uri()
        self._active_uri = uri
        self._texts_by_uri[uri] = prefix + sample.text_below
        self._client.open_document(uri, self._texts_by_uri[uri])
        return uri

    def switch_to_document(self, uri: str) -> None:
        self._active_uri = uri

    def close_document(self) -> None:
        self._client.send_notification("textDocument/didClose", {"textDocument": {"uri": self._active_uri}})
        del self._texts_by_uri[self._active_uri]

    def move_cursor(self, prefix: str) -> None:
        self._client.move_cursor(self._active_uri, _get_end_position(prefix))

    def request_completion(self, prefix: str, suffix: str, *, accepted: bool) -> TimedCompletion:
        uri = self._active_uri
        old_text = self._texts_by_uri[uri]
        new_text = prefix + suffix
        self._texts_by_uri[uri] = new_text
        # As in an editor, the changed range is at the cursor.
        unchanged_suffix_length = len(commonprefix([old_text[::-1], suffix[::-1]]))
        end_offset = len(old_text) - unchanged_suffix_length
        start_offset = len(commonprefix([old_text[:end_offset], prefix]))
        change_start = _get_end_position(old_text[:start_offset])
        change_end = _get_end_position(old_text[:end_offset])
        inserted_text = new_text[start_offset : len(new_text) - unchanged_suffix_length]
        cursor_row, cursor_column = _get_end_position(prefix)

        start_time = time.perf_counter()
        if old_text != new_text:
            self._client.change_document(uri, change_start, change_end, inserted_text)
        items = self._client.wait_for_items(self._client.request_inline_completion(uri, (cursor_row, cursor_column)))
        latency_ms = (time.perf_counter() - start_time) * 1000

        if not items:
            return TimedCompletion(latency_ms)
        start_column = items[0]["range"]["start"]["character"]
        end_column = items[0]["range"]["end"]["character"]
        line_prefix = prefix.rpartition("\n")[2]
        completed_line = line_prefix[:start_column] + items[0]["insertText"]
        return TimedCompletion(latency_ms, completed_line, end_column - cursor_column)

    def _wait_until_ready(self) -> str:
        """Return the server's description of the loaded model. Raise `UserError` if it reports an error first."""
        while True:
            # Matches window/showMessage and window/logMessage.
            notification = self._client.wait_for_message(lambda message: message.get("method", "").endswith("Message"))
            text = notification["params"]["message"]
            if notification["params"]["type"] == MESSAGE_TYPE_ERROR:
                raise UserError(text.removeprefix("fim-lsp: "))
            if text.startswith("Ready: "):
                return text.removeprefix("Ready: ")


def _get_end_position(text: str) -> tuple[int, int]:
    """Return the row and the column of the end of `text`."""
    return text.count("\n"), len(text.rpartition("\n")[2])
