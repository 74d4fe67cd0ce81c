"""Document synchronization.

These handlers override those of pygls, which keep a second copy of each text and a future for each edit.
"""

from lsprotocol import types
from pygls.protocol import lsp_method

from fim_lsp.lsp.transport import ValidatingProtocol
from fim_lsp.lsp.workspace import Workspace

NOTEBOOK_SYNC_OPTIONS = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook(notebook="*")])


class DocumentSyncProtocol(ValidatingProtocol):
    documents: Workspace

    @lsp_method(types.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self.documents.open_document(params.text_document)

    @lsp_method(types.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        self.documents.change_document(params.text_document.uri, params.text_document.version, params.content_changes)

    @lsp_method(types.TEXT_DOCUMENT_DID_CLOSE)
    def lsp_text_document__did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self.documents.close_document(params.text_document.uri)

    @lsp_method(types.NOTEBOOK_DOCUMENT_DID_OPEN)
    def lsp_notebook_document__did_open(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        self.documents.notebook_cells[notebook.uri] = [cell.document for cell in notebook.cells]
        for item in params.cell_text_documents:
            self.documents.open_document(item)

    @lsp_method(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
    def lsp_notebook_document__did_change(self, params: types.DidChangeNotebookDocumentParams) -> None:
        cells = params.change.cells
        if cells is None:
            return
        if structure := cells.structure:
            cell_uris = self.documents.notebook_cells[params.notebook_document.uri]
            splice = structure.array
            inserted_uris = [cell.document for cell in splice.cells or []]
            cell_uris[splice.start : splice.start + splice.delete_count] = inserted_uris
            for cell in structure.did_close or []:
                self.documents.close_document(cell.uri)
            for item in structure.did_open or []:
                self.documents.open_document(item)
        for content in cells.text_content or []:
            self.documents.change_document(content.document.uri, content.document.version, content.changes)

    @lsp_method(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
    def lsp_notebook_document__did_close(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self.documents.notebook_cells.pop(params.notebook_document.uri, None)
        for cell in params.cell_text_documents:
            self.documents.close_document(cell.uri)
