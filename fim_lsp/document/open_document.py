"""The state of one open document that completion and next-edit suggestions share."""

from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from fim_lsp.common.paths import resolve_real_path
from fim_lsp.document.positions import RangeLike
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.document.text_document import TextDocument
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.secret_files import has_secret_marker
from fim_lsp.syntax.languages import PLAIN_TEXT, detect_language
from fim_lsp.syntax.tree import SyntaxTree


class TextFingerprint(NamedTuple):
    length: int
    text_hash: int


class OpenDocument:
    """A text longer than `max_snapshot_length` characters has no snapshot."""

    def __init__(self, uri: str, path: str, language_id: str, document: TextDocument, max_snapshot_length: int) -> None:
        self.uri = uri
        self.path = path
        self.language_id = language_id
        self.document = document
        self.syntax_tree = SyntaxTree(detect_language(path, language_id))
        self.exclusion_policy = ExclusionPolicy(path, language_id)
        self._max_snapshot_length = max_snapshot_length
        self._snapshot: DocumentSnapshot | None = None
        # Never reset. While it is false, the status after a keystroke needs no scan of the whole text.
        self._may_have_secret_text = has_secret_marker(document.text)
        # The text at which the edit log starts. None if the next-edit search may not read that text.
        self.checkpoint: TextFingerprint | None = None
        self.set_checkpoint(is_readable=self._allows_next_edit())

    @property
    def text(self) -> str:
        """The normalized text."""
        return self.document.normalized_text

    @cached_property
    def real_path(self) -> str:
        return resolve_real_path(self.path)

    @property
    def is_notebook_cell(self) -> bool:
        return "#" in self.uri

    @property
    def language(self) -> str:
        """The editor-independent name of the language, or `language_id` if the language is unknown."""
        language = self.syntax_tree.language
        if language is PLAIN_TEXT and self.language_id:
            return self.language_id
        return language.name

    def get_exclusion_reason(self) -> str | None:
        return self.exclusion_policy.get_exclusion_reason(self.text if self._may_have_secret_text else "")

    def apply_edit(self, edit_range: RangeLike | None, text: str) -> RangeEdit | None:
        """Replace `edit_range` with `text`. If `edit_range` is None, replace the whole document and return None."""
        edit = self.document.apply_edit(edit_range, text)
        changed_lines = self.document.get_lines(edit.start_row, len(edit.rows)) if edit else text
        self._may_have_secret_text |= has_secret_marker(changed_lines)
        return edit

    def get_snapshot(self) -> DocumentSnapshot | None:
        """Return a snapshot of the current text, or None if the next-edit search may not read it."""
        if not self._allows_next_edit():
            return None
        if self._snapshot is None or self._snapshot.text != self.text:
            # For a cell, `syntax_tree` holds the whole notebook, which completion would have to parse again.
            tree = SyntaxTree(self.syntax_tree.language) if self.is_notebook_cell else self.syntax_tree
            self._snapshot = DocumentSnapshot(self.uri, PurePath(self.path).name, self.text, tree)
        return self._snapshot

    def set_checkpoint(self, *, is_readable: bool) -> None:
        """Restart the edit log at the current text."""
        self.document.clear_edit_log()
        self.checkpoint = TextFingerprint(len(self.text), hash(self.text)) if is_readable else None

    def matches_fingerprint(self, fingerprint: TextFingerprint) -> bool:
        """Return whether the current text has `fingerprint`. The text is read only if the lengths are equal."""
        return self.document.normalized_length == fingerprint.length and hash(self.text) == fingerprint.text_hash

    def _allows_next_edit(self) -> bool:
        if self.document.is_longer_than(self._max_snapshot_length):
            return False
        return not self.exclusion_policy.get_exclusion_reason(self.text)
