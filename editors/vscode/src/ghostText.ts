// Tracks whether fim-lsp's ghost text is visible. VS Code has no API for this, so ambiguous cases count as visible.

import { type InlineCompletionItem, type Position, Range, type TextDocument, type TextEditor } from "vscode";

export class GhostTextTracker {
  private shownItem: { document: TextDocument; start: Position; text: string } | undefined;
  private versionAtLastMove = -1;

  recordItem(document: TextDocument, position: Position, { insertText, range }: InlineCompletionItem): void {
    const text = typeof insertText === "string" ? insertText : insertText.value;
    this.shownItem = { document, start: range?.start ?? position, text };
    this.versionAtLastMove = document.version;
  }

  /** Ghost text stays visible after typing through it or a partial accept, but not after a move without an edit. */
  handleSelectionChange(editor: TextEditor): void {
    if (editor.document.version === this.versionAtLastMove || !this.isVisible(editor)) this.clear();
    this.versionAtLastMove = editor.document.version;
  }

  clear(): void {
    this.shownItem = undefined;
  }

  isVisible({ document, selection }: TextEditor): boolean {
    if (this.shownItem?.document !== document || selection.active.isBefore(this.shownItem.start)) return false;
    const typedText = document.getText(new Range(this.shownItem.start, selection.active)).replaceAll("\r\n", "\n");
    return typedText !== this.shownItem.text && this.shownItem.text.startsWith(typedText);
  }
}
