// Decides whether Tab is available for a next edit. The suggest list, snippets, ghost text and indentation precede it.

import { commands, type TextEditor } from "vscode";
import { GhostTextTracker } from "./ghostText";
import { SnippetTracker } from "./snippets";

const INDENTATION_OR_ALIGNMENT = /^\s*$|\t$| {2}$/;
const END_OF_CODE = /^\s*($|\/\/|\/\*|#|-- )/;

export class TabPrecedence {
  readonly ghostText = new GhostTextTracker();
  readonly snippets = new SnippetTracker();
  /** Whether the user has opened the suggest list or moved its selection. False if it only opened automatically. */
  isSuggestListInUse = false;

  handleSelectionChange(editor: TextEditor): void {
    this.ghostText.handleSelectionChange(editor);
    this.snippets.handleSelectionChange(editor);
    this.setSuggestListInUse(false);
  }

  setSuggestListInUse(isInUse: boolean): void {
    if (isInUse === this.isSuggestListInUse) return;
    this.isSuggestListInUse = isInUse;
    void commands.executeCommand("setContext", "fim-lsp.isSuggestListInUse", isInUse);
  }

  isAvailableForNextEdit(editor: TextEditor, isInChain: boolean): boolean {
    if (this.isSuggestListInUse || this.ghostText.isVisible(editor)) return false;
    return isInChain || !(this.snippets.isActive(editor) || isAtWhitespacePosition(editor));
  }
}

/** Returns whether Tab indents or aligns at the cursor. */
function isAtWhitespacePosition({ document, selection, selections }: TextEditor): boolean {
  if (selections.length > 1 || !selection.isEmpty) return true;
  const { text } = document.lineAt(selection.active);
  const column = selection.active.character;
  return INDENTATION_OR_ALIGNMENT.test(text.slice(0, column)) || END_OF_CODE.test(text.slice(column));
}
