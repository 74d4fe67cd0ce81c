"""The language server: creates the controllers and routes each LSP message to its handler."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, BinaryIO, cast

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcMethodNotFound
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from fim_lsp import __version__
from fim_lsp.common.errors import describe_internal_error
from fim_lsp.document.range_edit import RangeEdit
from fim_lsp.engine import factory
from fim_lsp.engine.protocol import EngineFactory
from fim_lsp.lsp.completion_controller import CompletionController
from fim_lsp.lsp.log_handler import install_log_handler
from fim_lsp.lsp.next_edit_controller import NextEditController
from fim_lsp.lsp.next_edit_display import NextEditDisplay
from fim_lsp.lsp.session import Session
from fim_lsp.lsp.status import StatusReporter
from fim_lsp.lsp.sync import NOTEBOOK_SYNC_OPTIONS, DocumentSyncProtocol
from fim_lsp.lsp.to_protocol import to_completion_item, to_inline_completion_item
from fim_lsp.lsp.transport import MessageReader
from fim_lsp.lsp.workspace import Buffer, Workspace
from fim_lsp.retrieval.project import ProjectRegistry

SETTINGS_SECTION = "fim-lsp"
# The space is omitted: in most editors it would also open the completion menus of other servers.
COMPLETION_TRIGGER_CHARACTERS = [".", "(", "["]
UPDATE_COMMAND = "fim-lsp.updateFromChange"
UPDATE_TITLE = "Update from my change"
CODE_ACTION_KINDS = [types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite]


class FimServer(LanguageServer):
    protocol: DocumentSyncProtocol

    def __init__(self, flags: Mapping[str, str], start_engine: EngineFactory) -> None:
        super().__init__(
            "fim-lsp", __version__, protocol_cls=DocumentSyncProtocol, notebook_document_sync=NOTEBOOK_SYNC_OPTIONS
        )
        self._status = StatusReporter(self)
        # `self.workspace` belongs to pygls, and is used only for the workspace folders and the position encoding.
        self._documents = Workspace(self._on_document_edited, self._on_document_closed)
        projects = ProjectRegistry(
            self._list_workspace_folders,
            lambda: reversed(self._documents.buffers.values()),
            self._show_warning_threadsafe,
        )
        self._session = Session(flags, start_engine, self._status, projects, self._list_workspace_folders)
        self.completion_controller = CompletionController(self._session, self._documents, self._status)
        self._next_edit_display = NextEditDisplay(self, self._documents)
        self._next_edit_controller = NextEditController(
            self._session,
            self._documents,
            self._next_edit_display,
            self._status,
            self.completion_controller.restore_cursor_prompt,
        )
        self._initialization_options: Any = None

        self._session.on_interruption = self._cancel_pending_work
        self.protocol.documents = self._documents
        self.protocol.on_invalid_message = self._on_invalid_message
        self._register_handlers()

    def report_server_error(self, error: Exception, source: Any) -> None:
        # pygls passes this `source` for the errors of its read loop.
        if source is JsonRpcException:
            self.protocol.reject_unparsed_message(error)
        elif not isinstance(error, JsonRpcMethodNotFound):
            self._status.log_message(describe_internal_error(error), types.MessageType.Error)

    def _register_handlers(self) -> None:
        self._register_handler(types.INITIALIZE, self._on_initialize)
        self._register_handler(types.INITIALIZED, self._on_initialized)
        self._register_handler(types.WORKSPACE_DID_CHANGE_CONFIGURATION, self._on_configuration_changed)
        self._register_handler("fim-lsp/snooze", lambda params: self._session.set_snooze(float(params.seconds)))
        self._register_handler("fim-lsp/didMoveCursor", self._on_cursor_moved)
        self._register_handler("fim-lsp/didDismiss", self._on_completion_dismissed)
        self._register_handler("fim-lsp/didDismissFollowUp", lambda _: self._next_edit_controller.handle_dismissal())
        self._register_async_handler(
            types.TEXT_DOCUMENT_INLINE_COMPLETION, self._handle_inline_completion, types.InlineCompletionOptions()
        )
        self._register_async_handler(
            types.TEXT_DOCUMENT_CODE_ACTION, self._handle_code_action, types.CodeActionOptions(CODE_ACTION_KINDS)
        )

        @self.command(UPDATE_COMMAND)
        async def run_update_command(uri: str, target_range: types.Range) -> None:
            if buffer := self._documents.buffers.get(uri):
                await self._next_edit_controller.update_range(buffer, target_range)

    # Both methods wrap `handler`: pygls sets attributes on a handler, which fails for a bound method.
    def _register_handler(self, method: str, handler: Callable[[Any], None]) -> None:
        self.feature(method)(lambda params: handler(params))

    def _register_async_handler(self, method: str, handler: Callable[[Any], Awaitable[Any]], options: Any) -> None:
        @self.feature(method, options)
        async def handle_request(params: Any) -> Any:
            return await handler(params)

    def _on_invalid_message(self, reason: str, uri: str | None) -> None:
        """Close the document `uri`: it may have missed an edit, so its ranges would be wrong."""
        if uri is None:
            self._status.log_message(f"A message from the editor {reason}.", types.MessageType.Warning)
            return
        self._documents.close_document(uri)
        self._status.show_warning_once(
            f"The editor's message about {uri} {reason}. It gets no suggestions until it is opened again."
        )

    def _on_document_edited(self, buffer: Buffer, edits: list[RangeEdit | None]) -> None:
        is_next_edit_accept = self._next_edit_controller.handle_edit(buffer)
        self.completion_controller.handle_edits(buffer, edits)
        if is_next_edit_accept:
            # A one-character suggestion looks like a keystroke, which starts a completion.
            self.completion_controller.cancel_requests()

    def _on_document_closed(self) -> None:
        self._next_edit_display.remove_stale_suggestions()

    def _cancel_pending_work(self) -> None:
        self._next_edit_controller.clear_suggestions()
        self.completion_controller.cancel_requests()

    def _list_workspace_folders(self) -> list[str]:
        uris = list(self.workspace.folders) or [self.workspace.root_uri]
        paths = [to_fs_path(uri) for uri in uris if uri]
        return [path for path in paths if path]

    def _show_warning_threadsafe(self, message: str) -> None:
        self._loop.call_soon_threadsafe(self._status.show_message, types.MessageType.Warning, message)

    def _on_initialize(self, params: types.InitializeParams) -> None:
        self._loop = asyncio.get_running_loop()
        install_log_handler(self._status)
        self._initialization_options = params.initialization_options
        self._documents.position_encoding = self.workspace.position_encoding or "utf-16"
        capabilities = params.capabilities.text_document
        if not (capabilities and capabilities.inline_completion):
            options = types.CompletionOptions(COMPLETION_TRIGGER_CHARACTERS)
            self._register_async_handler(types.TEXT_DOCUMENT_COMPLETION, self._handle_completion, options)

    def _on_initialized(self, params: types.InitializedParams) -> None:
        # This starts the engine. A client accepts no progress report until it has the response to `initialize`.
        self._session.apply_settings(self._initialization_options)

    def _on_configuration_changed(self, params: types.DidChangeConfigurationParams) -> None:
        if isinstance(params.settings, Mapping) and SETTINGS_SECTION in params.settings:
            self._session.apply_settings(params.settings[SETTINGS_SECTION])

    def _on_cursor_moved(self, params: Any) -> None:
        if buffer := self._documents.buffers.get(params.textDocument.uri):
            position = types.Position(params.position.line, params.position.character)
            self.completion_controller.handle_cursor_move(buffer, position)
        else:
            self._session.set_focus(None)

    def _on_completion_dismissed(self, params: Any) -> None:
        if buffer := self._documents.buffers.get(params.textDocument.uri):
            position = types.Position(params.position.line, params.position.character)
            self.completion_controller.handle_dismissal(buffer, position)

    async def _handle_inline_completion(self, params: types.InlineCompletionParams) -> dict[str, Any]:
        # The result is never null, because Neovim would keep showing the previous completion.
        buffer = self._documents.buffers.get(params.text_document.uri)
        if buffer is None:
            return {"items": []}
        selected_item = params.context.selected_completion_info
        is_invoked = params.context.trigger_kind == types.InlineCompletionTriggerKind.Invoked
        completions = await self.completion_controller.get_completions(
            buffer, params.position, is_invoked=is_invoked, selected_item=selected_item
        )
        items = [
            to_inline_completion_item(buffer.document, params.position, completion, selected_item)
            for completion in completions
        ]
        return {"items": items}

    async def _handle_completion(self, params: types.CompletionParams) -> types.CompletionList:
        # The list is always incomplete, so that the client sends a new request at each keystroke.
        buffer = self._documents.buffers.get(params.text_document.uri)
        if buffer is None:
            return types.CompletionList(is_incomplete=True, items=[])
        completions = await self.completion_controller.get_completions(buffer, params.position)
        items = [to_completion_item(buffer.document, params.position, completion) for completion in completions]
        return types.CompletionList(is_incomplete=True, items=items)

    async def _handle_code_action(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        uri = params.text_document.uri
        actions = self._next_edit_display.get_quick_fixes(uri, params.range)
        buffer = self._documents.buffers.get(uri)
        if buffer and self._next_edit_controller.can_update_range(buffer, params.range):
            command = types.Command(UPDATE_TITLE, UPDATE_COMMAND, arguments=[uri, params.range])
            actions.append(types.CodeAction(UPDATE_TITLE, types.CodeActionKind.RefactorRewrite, command=command))
        return actions


def serve(flags: Mapping[str, str], start_engine: EngineFactory = factory.start_engine) -> None:
    """Run the language server on stdin and stdout until the client exits."""
    # pygls logs whole messages, which contain the user's text.
    logging.getLogger("pygls").setLevel(logging.CRITICAL + 1)
    # Redirect stdout to stderr, so that a library's `print` cannot corrupt the protocol stream.
    protocol_output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    server = FimServer(flags, start_engine)
    server.protocol.message_reader = MessageReader(sys.stdin.buffer)
    try:
        server.start_io(cast(BinaryIO, server.protocol.message_reader), protocol_output)
    finally:
        server.completion_controller.feedback.flush_counts()
