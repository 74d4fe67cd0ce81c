"""Moves the edits of open documents from their edit logs into the history of line changes."""

from collections import deque
from collections.abc import Container
from weakref import WeakSet

from fim_lsp.document.edit_history import EditHistory
from fim_lsp.document.open_document import OpenDocument, TextFingerprint

MAX_UNDO_TARGETS = 8


class ChangeRecorder:
    def __init__(self) -> None:
        self.history = EditHistory()
        # The documents with edits that are not in `history` yet.
        self._dirty_documents: WeakSet[OpenDocument] = WeakSet()
        # The URI and text from before each of the last changes.
        self._undo_targets: deque[tuple[str, TextFingerprint]] = deque(maxlen=MAX_UNDO_TARGETS)

    def mark_edited(self, document: OpenDocument, *, is_accept: bool) -> None:
        """`is_accept` is true if the edit applied a next-edit suggestion."""
        if not is_accept and document not in self._dirty_documents and document.checkpoint:
            self._undo_targets.append((document.uri, document.checkpoint))
        self._dirty_documents.add(document)

    def is_undo(self, document: OpenDocument) -> bool:
        """Return whether `document` has the text from before one of the last changes."""
        return document.checkpoint is not None and any(
            uri == document.uri and document.matches_fingerprint(fingerprint) for uri, fingerprint in self._undo_targets
        )

    def record_pending_edits(self, suggested_pairs: Container[tuple[str, str]], *, is_enabled: bool) -> None:
        """Add the logged edits to `history`. They are discarded if not `is_enabled`, or if either text is excluded."""
        for document in self._dirty_documents:
            snapshot = document.get_snapshot() if is_enabled else None
            if snapshot and document.checkpoint:
                old_lines = document.document.get_text_before_logged_edits().split("\n")
                self.history.record_edit(document.uri, old_lines, snapshot.lines, suggested_pairs)
            document.set_checkpoint(is_readable=snapshot is not None)
        self._dirty_documents.clear()
