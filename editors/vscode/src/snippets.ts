// Tracks whether a snippet is active. VS Code has no API for this, so ambiguous cases count as active.

import type { TextDocument, TextDocumentChangeEvent, TextEditor } from "vscode";

// An auto-closed pair also leaves the cursor inside the inserted text.
const MIN_SNIPPET_LENGTH = 3;
// Inserting a snippet fires two selection events in succession: at the end of the text, then at the first placeholder.
const MAX_SELECTION_EVENT_GAP_MS = 50;

interface Insertion {
  document: TextDocument;
  startOffset: number;
  endOffset: number;
}

export class SnippetTracker {
  private lastInsertions: Insertion[] = [];
  /** The time of the first selection event after `lastInsertions`. */
  private firstSelectionTimeMs: number | undefined;
  private snippet: Insertion | undefined;

  handleDocumentChange({ document, contentChanges, reason }: TextDocumentChangeEvent): void {
    if (!contentChanges.length) return;
    this.lastInsertions = [];
    this.firstSelectionTimeMs = undefined;
    let offsetDelta = 0;
    for (const { rangeOffset, rangeLength, text } of contentChanges.toSorted((a, b) => a.rangeOffset - b.rangeOffset)) {
      const startOffset = rangeOffset + offsetDelta;
      const addedLength = text.length - rangeLength;
      offsetDelta += addedLength;
      if (this.snippet?.document === document) {
        if (startOffset <= this.snippet.endOffset) this.snippet.endOffset += addedLength;
        if (startOffset < this.snippet.startOffset) this.snippet.startOffset += addedLength;
      }
      if (reason === undefined && text.trim().length >= MIN_SNIPPET_LENGTH) {
        this.lastInsertions.push({ document, startOffset, endOffset: startOffset + text.length });
      }
    }
  }

  /** A snippet, unlike a paste or a plain completion, leaves the cursor before the end of the inserted text. */
  handleSelectionChange({ document, selection }: TextEditor): void {
    this.firstSelectionTimeMs ??= performance.now();
    if (performance.now() - this.firstSelectionTimeMs > MAX_SELECTION_EVENT_GAP_MS) this.lastInsertions = [];
    const offset = document.offsetAt(selection.start);
    const { snippet } = this;
    if (snippet?.document !== document || offset < snippet.startOffset || offset > snippet.endOffset) {
      this.snippet = this.lastInsertions.find(
        (insertion) =>
          insertion.document === document && insertion.startOffset <= offset && offset < insertion.endOffset,
      );
    }
  }

  clear(): void {
    this.snippet = undefined;
  }

  isActive({ document }: TextEditor): boolean {
    return this.snippet?.document === document;
  }
}
