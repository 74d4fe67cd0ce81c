"""Sends next-edit suggestions to the client.

The bundled plugins receive `fim-lsp/followUp`. Other clients receive hint diagnostics with quick fixes.
"""

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from fim_lsp.lsp.capabilities import has_experimental_capability
from fim_lsp.lsp.to_protocol import to_text_edits
from fim_lsp.lsp.workspace import Workspace
from fim_lsp.next_edit.edit_suggestion import EditSuggestion

MAX_PREVIEW_LENGTH = 60


class NextEditDisplay:
    """Each edit or close rebases or clears the suggestions, so they always match the current document versions."""

    def __init__(self, server: LanguageServer, workspace: Workspace) -> None:
        self._server = server
        self._workspace = workspace
        # In rank order, best first.
        self.suggestions: list[EditSuggestion] = []

    def show_suggestions(self, suggestions: list[EditSuggestion], *, is_done: bool = False) -> None:
        """Replace the shown suggestions. `is_done` is true when the last one of a chain was just applied."""
        previous_suggestions = self.suggestions
        self.suggestions = list(filter(self._is_current, suggestions))
        if not self._client_renders_suggestions:
            for uri in {suggestion.snapshot.document_id for suggestion in previous_suggestions + self.suggestions}:
                self._publish_diagnostics(uri)
        elif previous_suggestions or self.suggestions:
            edit = self._build_document_edit(self.suggestions[0]) if self.suggestions else None
            params = {"edit": edit, "remaining": len(self.suggestions), "done": is_done}
            self._server.protocol.notify("fim-lsp/followUp", params)

    def show_requested_suggestion(self, suggestion: EditSuggestion) -> None:
        """Show the result of the update command, or apply it if the client cannot render it."""
        if self._client_renders_suggestions:
            self.show_suggestions([suggestion])
        elif self._is_current(suggestion):
            self._server.workspace_apply_edit(types.ApplyWorkspaceEditParams(self._build_workspace_edit(suggestion)))

    def remove_stale_suggestions(self) -> None:
        self.show_suggestions(self.suggestions)

    def get_quick_fixes(self, uri: str, target_range: types.Range) -> list[types.CodeAction]:
        return [
            self._build_quick_fix(suggestion)
            for suggestion in self.suggestions
            if suggestion.snapshot.document_id == uri
            and suggestion.rows.start <= target_range.end.line
            and target_range.start.line < suggestion.rows.stop
        ]

    @property
    def _client_renders_suggestions(self) -> bool:
        return has_experimental_capability(self._server, "fimLspFollowUps")

    def _is_current(self, suggestion: EditSuggestion) -> bool:
        buffer = self._workspace.buffers.get(suggestion.snapshot.document_id)
        return buffer is not None and buffer.text == suggestion.snapshot.text

    def _publish_diagnostics(self, uri: str) -> None:
        diagnostics = [
            self._build_diagnostic(suggestion)
            for suggestion in self.suggestions
            if suggestion.snapshot.document_id == uri
        ]
        buffer = self._workspace.buffers.get(uri)
        version = buffer.version if buffer else None
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def _build_text_edits(self, suggestion: EditSuggestion) -> list[types.TextEdit]:
        return to_text_edits(self._workspace.buffers[suggestion.snapshot.document_id].document, suggestion)

    def _build_document_edit(self, suggestion: EditSuggestion) -> types.TextDocumentEdit:
        buffer = self._workspace.buffers[suggestion.snapshot.document_id]
        identifier = types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version)
        return types.TextDocumentEdit(identifier, self._build_text_edits(suggestion))

    def _build_workspace_edit(self, suggestion: EditSuggestion) -> types.WorkspaceEdit:
        capabilities = self._server.client_capabilities.workspace
        if capabilities and capabilities.workspace_edit and capabilities.workspace_edit.document_changes:
            return types.WorkspaceEdit(document_changes=[self._build_document_edit(suggestion)])
        return types.WorkspaceEdit({suggestion.snapshot.document_id: self._build_text_edits(suggestion)})

    def _build_quick_fix(self, suggestion: EditSuggestion) -> types.CodeAction:
        diagnostic = self._build_diagnostic(suggestion)
        return types.CodeAction(
            diagnostic.message,
            types.CodeActionKind.QuickFix,
            diagnostics=None if self._client_renders_suggestions else [diagnostic],
            edit=self._build_workspace_edit(suggestion),
        )

    def _build_diagnostic(self, suggestion: EditSuggestion) -> types.Diagnostic:
        edit = self._build_text_edits(suggestion)[0]
        preview = " ".join(edit.new_text.split())
        if len(preview) > MAX_PREVIEW_LENGTH:
            preview = preview[:MAX_PREVIEW_LENGTH] + "…"
        if not preview:
            action = "Remove this"
        elif edit.range.start == edit.range.end:
            action = f"Add {preview}"
        else:
            action = f"Change to {preview}"
        return types.Diagnostic(
            edit.range, f"{action}, to follow your change", types.DiagnosticSeverity.Hint, source="fim-lsp"
        )
