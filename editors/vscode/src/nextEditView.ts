// Renders a next-edit suggestion as an inline diff, and its label at the cursor and in the status bar.

import {
  type DecorationOptions,
  Disposable,
  Range,
  StatusBarAlignment,
  type TextDocument,
  type TextEditor,
  ThemeColor,
  window,
} from "vscode";

export interface Replacement {
  range: Range;
  text: string;
}

// The API does not expose the editor's width. After a longer line, the label could be outside the viewport.
const MAX_SHORT_LINE_COLUMNS = 48;

export class NextEditView implements Disposable {
  private readonly diffDecorationType = window.createTextEditorDecorationType({
    textDecoration: "line-through",
    backgroundColor: new ThemeColor("diffEditor.removedTextBackground"),
    after: { backgroundColor: new ThemeColor("diffEditor.insertedTextBackground") },
  });
  private readonly labelDecorationType = window.createTextEditorDecorationType({
    after: { color: new ThemeColor("badge.foreground"), backgroundColor: new ThemeColor("badge.background") },
  });
  private readonly statusItem = window.createStatusBarItem(
    "followUp",
    StatusBarAlignment.Left,
    Number.MAX_SAFE_INTEGER,
  );

  constructor() {
    this.statusItem.name = "fim-lsp follow-up edit";
  }

  render(
    suggestion: { document: TextDocument; replacements: Replacement[] } | undefined,
    label: string | undefined,
  ): void {
    for (const editor of window.visibleTextEditors) {
      const replacements = suggestion?.document === editor.document ? suggestion.replacements : [];
      editor.setDecorations(this.diffDecorationType, replacements.map(createDiffDecoration));
      const hasLabel = label && editor === window.activeTextEditor;
      editor.setDecorations(this.labelDecorationType, hasLabel ? [createLabelDecoration(editor, label)] : []);
    }
    this.statusItem.text = label ?? "";
    if (label) this.statusItem.show();
    else this.statusItem.hide();
  }

  dispose(): void {
    Disposable.from(this.diffDecorationType, this.labelDecorationType, this.statusItem).dispose();
  }
}

export function isCursorVisible({ selection, visibleRanges }: TextEditor): boolean {
  const { line } = selection.active;
  return visibleRanges.some(({ start, end }) => start.line <= line && line <= end.line);
}

/** Formats `text` for a decoration, which is a single line and collapses ordinary spaces. */
function formatContent(text: string): string {
  return text.replace(/\r?\n\s*/g, " ⏎ ").replace(/\s/g, "\u00a0");
}

function createDiffDecoration({ range, text }: Replacement): DecorationOptions {
  return { range, renderOptions: { after: { contentText: formatContent(text) } } };
}

function createLabelDecoration(editor: TextEditor, label: string): DecorationOptions {
  const contentText = formatContent(` ${label} `);
  const cursor = editor.selection.active;
  const line = editor.document.lineAt(cursor);
  const columnCount = line.text.replaceAll("\t", " ".repeat(Number(editor.options.tabSize))).length;
  if (columnCount <= MAX_SHORT_LINE_COLUMNS) {
    const range = new Range(line.range.end, line.range.end);
    return { range, renderOptions: { after: { contentText, margin: "0 0 0 2em" } } };
  }
  // Position the label above the cursor, shifted left. `textDecoration` is the only way to set this CSS.
  const offsetX = `-${Math.min(cursor.character, contentText.length)}ch`;
  const offsetY = cursor.line === editor.visibleRanges[0]?.start.line ? "100%" : "-100%";
  const transform = `translate(${offsetX}, ${offsetY})`;
  const textDecoration = `none; position: absolute; z-index: 1; pointer-events: none; transform: ${transform}`;
  return { range: new Range(cursor, cursor), renderOptions: { after: { contentText, textDecoration } } };
}
