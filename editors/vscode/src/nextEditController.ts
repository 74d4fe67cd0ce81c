// Controls a chain of next-edit suggestions. One key press jumps to the current suggestion, and the next accepts it.

import { basename } from "node:path";
import {
  commands,
  Disposable,
  type InlineCompletionItem,
  type Position,
  Range,
  Selection,
  type TextDocument,
  type TextEditor,
  TextEditorRevealType,
  window,
  workspace,
} from "vscode";
import type { TextDocumentEdit, TextEdit } from "vscode-languageclient";
import { isCursorVisible, NextEditView, type Replacement } from "./nextEditView";
import { TabPrecedence } from "./tabPrecedence";

export interface FollowUpParams {
  edit?: TextDocumentEdit | null;
  remaining?: number;
  done?: boolean;
}

/** Set by the Tab keybindings: the editor command that Tab would have run. */
export type TabFallback = "tab" | "acceptSelectedSuggestion";

interface EditSuggestion {
  document: TextDocument;
  version: number;
  replacements: Replacement[];
  /** The range of the first replacement. */
  range: Range;
  /** The number of suggestions left in the chain, including this one. */
  remainingCount: number;
}

type ChainPhase = "atEdit" | "waiting" | "beforeEdit" | "done" | "withdrawn";

/** Exists from the first jump until the user moves the cursor, edits or scrolls away. Tab inserts no text meanwhile. */
interface EditChain {
  phase: ChainPhase;
  /** The cursor after the last jump or accept. */
  cursor?: { document: TextDocument; version: number; position: Position };
  wasCursorVisible?: boolean;
}

const PHASE_LABELS: Partial<Record<ChainPhase, string>> = {
  waiting: "Waiting for the next edit",
  done: "All edits done",
  withdrawn: "No more edits",
};
const NEXT_EDIT_KEY = process.platform === "darwin" ? "Option+J" : "Alt+J";
const REVEAL_MARGIN_COLUMNS = 20;

export class NextEditController implements Disposable {
  private receivedSuggestion: EditSuggestion | undefined;
  private chain: EditChain | undefined;
  /** Key presses received during a jump or an accept, or before the server's reply. */
  private queuedPressCount = 0;
  private isHandlingPress = false;
  private isRendered = false;
  private redrawCount = 0;
  private readonly view = new NextEditView();
  private readonly precedence = new TabPrecedence();
  private readonly listeners = Disposable.from(
    workspace.onDidChangeTextDocument((event) => {
      this.precedence.snippets.handleDocumentChange(event);
      void this.redraw();
    }),
    window.onDidChangeTextEditorSelection(({ textEditor }) => {
      if (textEditor === window.activeTextEditor) this.precedence.handleSelectionChange(textEditor);
      void this.redraw();
    }),
    window.onDidChangeActiveTextEditor(() => this.redraw()),
    window.onDidChangeTextEditorVisibleRanges(() => this.redraw()),
  );

  get isInChain(): boolean {
    if (this.isHandlingPress) return true;
    const cursor = this.chain?.cursor;
    const editor = window.activeTextEditor;
    if (!cursor || editor?.document !== cursor.document || editor.document.version !== cursor.version) return false;
    const { selection, selections } = editor;
    return selections.length === 1 && selection.isEmpty && selection.active.isEqual(cursor.position);
  }

  handleNotification(params: FollowUpParams = {}): void {
    this.receivedSuggestion = parseSuggestion(params);
    if (this.chain) {
      if (this.receivedSuggestion) this.chain.phase = "beforeEdit";
      else this.chain.phase = params.done ? "done" : "withdrawn";
    }
    void this.redraw();
    void this.runQueuedPresses();
  }

  /** Jumps to the suggestion, or accepts it if the cursor has not moved since the jump. */
  async jumpOrAccept(fallback?: TabFallback): Promise<void> {
    const shouldHandle = fallback ? this.isTabCaptured : !!this.suggestion || this.isInChain;
    if (shouldHandle) {
      if (!this.isInChain) this.endChain();
      this.chain ??= { phase: "beforeEdit" };
      this.queuedPressCount++;
      await this.runQueuedPresses();
    } else if (fallback) {
      // The keybinding's `when` clause can be stale after rapid keystrokes.
      await commands.executeCommand(fallback);
    }
  }

  /** Skips the suggestion and returns whether there was one. After the last one, ends the chain and releases Tab. */
  dismiss(): boolean {
    const { suggestion } = this;
    if (this.chain && suggestion && suggestion.remainingCount > 1) this.chain.phase = "waiting";
    else this.endChain();
    this.receivedSuggestion = undefined;
    void this.redraw();
    return !!suggestion;
  }

  /** Records that `item` is shown as ghost text. Resolves once Tab is released for it. */
  async recordGhostText(document: TextDocument, position: Position, item: InlineCompletionItem): Promise<void> {
    this.precedence.ghostText.recordItem(document, position, item);
    await this.redraw();
  }

  clearGhostText(): void {
    this.precedence.ghostText.clear();
    void this.redraw();
  }

  /** Runs a command of the suggest list or of a snippet, whose state no extension can read. */
  async forwardCommand(command: string): Promise<void> {
    if (command === "leaveSnippet") this.precedence.snippets.clear();
    else this.precedence.setSuggestListInUse(command !== "hideSuggestWidget");
    await Promise.all([this.redraw(), commands.executeCommand(command)]);
  }

  dispose(): void {
    Disposable.from(this.listeners, this.view).dispose();
  }

  /** The current suggestion, or undefined if its document has changed since it was computed. */
  private get suggestion(): EditSuggestion | undefined {
    const suggestion = this.receivedSuggestion;
    if (!suggestion || suggestion.document.isClosed) return undefined;
    return suggestion.version === suggestion.document.version ? suggestion : undefined;
  }

  /** The label is rendered at the cursor, so it is hidden while the cursor is outside the viewport. */
  private get isLabelVisible(): boolean {
    const editor = window.activeTextEditor;
    return this.isInChain || (!!this.suggestion && !!editor && isCursorVisible(editor));
  }

  /** The single source of truth for the label, the keybinding's `when` clause and the command. */
  private get isTabCaptured(): boolean {
    const editor = window.activeTextEditor;
    if (this.isHandlingPress) return true;
    return this.isLabelVisible && !!editor && this.precedence.isAvailableForNextEdit(editor, this.isInChain);
  }

  private endChain(): void {
    this.chain = undefined;
    this.queuedPressCount = 0;
  }

  private async runQueuedPresses(): Promise<void> {
    while (!this.isHandlingPress && this.queuedPressCount && this.chain && this.chain.phase !== "waiting") {
      const { chain, suggestion } = this;
      const editor = window.activeTextEditor;
      this.queuedPressCount--;
      if (!suggestion || !editor) continue;
      this.isHandlingPress = true;
      try {
        if (chain.phase === "atEdit") await this.acceptSuggestion(chain, suggestion, editor);
        else await this.jumpToSuggestion(chain, suggestion, editor);
      } finally {
        this.isHandlingPress = false;
        void this.redraw();
      }
    }
  }

  private async jumpToSuggestion(
    chain: EditChain,
    { document, range }: EditSuggestion,
    editor: TextEditor,
  ): Promise<void> {
    chain.phase = "atEdit";
    this.precedence.ghostText.clear();
    void commands.executeCommand("hideSuggestWidget");
    const targetEditor = editor.document === document ? editor : await window.showTextDocument(document);
    await this.moveCursor(chain, targetEditor, range.isSingleLine ? range.end : range.start);
    const revealedRange = new Range(range.start, range.end.translate(0, REVEAL_MARGIN_COLUMNS));
    targetEditor.revealRange(document.validateRange(revealedRange), TextEditorRevealType.InCenterIfOutsideViewport);
  }

  private async acceptSuggestion(chain: EditChain, suggestion: EditSuggestion, editor: TextEditor): Promise<void> {
    // Set before the edit, because the server's reply can arrive before `editor.edit` resolves.
    chain.phase = "waiting";
    const isApplied = await editor.edit((builder) => {
      for (const { range, text } of suggestion.replacements) builder.replace(range, text);
    });
    if (isApplied) await this.moveCursor(chain, editor, editor.selection.end);
    else this.endChain();
  }

  private async moveCursor(chain: EditChain, editor: TextEditor, position: Position): Promise<void> {
    chain.cursor = { document: editor.document, version: editor.document.version, position };
    chain.wasCursorVisible = false;
    editor.selection = new Selection(position, position);
    // This round trip delivers the selection event now, so that it is not later mistaken for a move by the user.
    await this.redraw();
  }

  private formatLabel(): string | undefined {
    const { suggestion, chain } = this;
    if (!this.isLabelVisible) return undefined;
    if (!suggestion) return chain && PHASE_LABELS[chain.phase];
    const isInActiveDocument = suggestion.document === window.activeTextEditor?.document;
    const filePrefix = isInActiveDocument ? "" : `${basename(suggestion.document.fileName)} `;
    const lineNumber = suggestion.range.start.line + 1;
    const action = chain?.phase === "atEdit" ? "accept" : `next edit, ${filePrefix}line ${lineNumber}`;
    return `${this.isTabCaptured ? "Tab" : NEXT_EDIT_KEY}: ${action} (${suggestion.remainingCount} left)`;
  }

  private endChainIfCursorLeft(): void {
    const editor = window.activeTextEditor;
    if (!this.chain || this.isHandlingPress) return;
    const isVisible = !!editor && isCursorVisible(editor);
    // Right after a jump, the editor may not have scrolled yet.
    if (!this.isInChain || (this.chain.wasCursorVisible && !isVisible)) this.endChain();
    else this.chain.wasCursorVisible = isVisible;
  }

  private async redraw(): Promise<void> {
    this.endChainIfCursorLeft();
    const { suggestion, isLabelVisible, isTabCaptured } = this;
    if (!suggestion && !isLabelVisible && !this.isRendered) return;
    this.isRendered = !!suggestion || isLabelVisible;
    if (!isLabelVisible) this.view.render(suggestion, undefined);
    const redrawIndex = ++this.redrawCount;
    // Update the context keys first, so that the label never names a key that is not bound yet.
    await Promise.all([
      commands.executeCommand("setContext", "fim-lsp.hasFollowUp", isLabelVisible),
      commands.executeCommand("setContext", "fim-lsp.tabFollowsUp", isTabCaptured),
    ]);
    if (redrawIndex === this.redrawCount) this.view.render(this.suggestion, this.formatLabel());
  }
}

function parseSuggestion({ edit, remaining = 1 }: FollowUpParams): EditSuggestion | undefined {
  const document = workspace.textDocuments.find(({ uri }) => uri.toString() === edit?.textDocument.uri);
  if (!edit || !document) return undefined;
  const replacements = (edit.edits as TextEdit[]).map(({ range: { start, end }, newText }) => ({
    range: new Range(start.line, start.character, end.line, end.character),
    text: newText,
  }));
  const version = edit.textDocument.version ?? -1;
  if (!replacements[0]) return undefined;
  return { document, version, replacements, range: replacements[0].range, remainingCount: remaining };
}
