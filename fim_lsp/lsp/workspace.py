"""The open documents, and the notebooks that contain some of them as cells."""

from collections.abc import Callable, Sequence
from urllib.parse import unquote, urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path

from fim_lsp.completion.rejections import RejectionTracker
from fim_lsp.document.open_document import OpenDocument
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.text_document import TextDocument
from fim_lsp.retrieval.source_files import MAX_FILE_BYTES, is_code


class Buffer(OpenDocument):
    """An open document and the server's state for it."""

    def __init__(self, item: types.TextDocumentItem, position_encoding: str) -> None:
        document = TextDocument(item.text, position_encoding)
        super().__init__(item.uri, _get_uri_path(item.uri), item.language_id, document, MAX_FILE_BYTES)
        self.version = item.version
        # Incremented by each `didChange`, to detect a stale completion.
        self.edit_count = 0
        self.rejections = RejectionTracker()
        language = self.syntax_tree.language
        # Empty if the buffer provides no context to other files.
        self.language_group = language.language_group if is_code(language) and not self.is_notebook_cell else ""


class Workspace:
    def __init__(self, on_edit: Callable[[Buffer, list[RangeEdit | None]], None], on_close: Callable[[], None]) -> None:
        self._on_edit = on_edit
        self._on_close = on_close
        self.position_encoding = "utf-16"
        # By URI, least recently used first.
        self.buffers: dict[str, Buffer] = {}
        # The cell URIs in order, by notebook URI.
        self.notebook_cells: dict[str, list[str]] = {}

    def open_document(self, item: types.TextDocumentItem) -> None:
        self.close_document(item.uri)
        self.buffers[item.uri] = Buffer(item, self.position_encoding)

    def mark_recently_used(self, buffer: Buffer) -> None:
        if self.buffers.pop(buffer.uri, None):
            self.buffers[buffer.uri] = buffer

    def close_document(self, uri: str) -> None:
        if self.buffers.pop(uri, None):
            self._on_close()

    def change_document(self, uri: str, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]) -> None:
        if buffer := self.buffers.get(uri):
            buffer.edit_count += 1
            buffer.version = version
            edits = [buffer.apply_edit(getattr(change, "range", None), change.text) for change in changes]
            self._on_edit(buffer, edits)

    def split_at(self, buffer: Buffer, position: types.Position) -> tuple[str, str]:
        """Return the text before and after `position`. For a cell, it includes the other cells of the same language."""
        prefix, suffix = buffer.document.split_at(position)
        cell_uris = next((uris for uris in self.notebook_cells.values() if buffer.uri in uris), None)
        if cell_uris is None:
            return prefix, suffix
        index = cell_uris.index(buffer.uri)
        texts_above = self._get_cell_texts(cell_uris[:index], buffer.language_id)
        texts_below = self._get_cell_texts(cell_uris[index + 1 :], buffer.language_id)
        return "\n\n".join([*texts_above, prefix]), "\n\n".join([suffix, *texts_below])

    def _get_cell_texts(self, uris: list[str], language_id: str) -> list[str]:
        cells = (self.buffers[uri] for uri in uris if uri in self.buffers)
        return [cell.text.rstrip("\n") for cell in cells if cell.language_id == language_id]


def _get_uri_path(uri: str) -> str:
    """Return the path of `uri` in any scheme, so that `untitled:.env` and a remote `.env` are excluded too."""
    if file_path := to_fs_path(uri):
        return file_path
    uri_path = urlsplit(uri).path
    # Conversion through a file URI removes the slash before a Windows drive letter.
    if uri_path.startswith("/") and (file_path := to_fs_path(f"file://{uri_path}")):
        return file_path
    return unquote(uri_path)
