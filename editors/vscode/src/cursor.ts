// Debounces cursor movement, so that the server can prefill the prompt at the cursor before the first keystroke.

import { Disposable, window, workspace } from "vscode";

const DEBOUNCE_MS = 100;
// An edit and the cursor move that it causes are separate events, which can be correlated only by time.
const MAX_EDIT_TO_MOVE_DELAY_MS = 50;

export function onCursorIdle(listener: () => void): Disposable {
  let debounceTimer: NodeJS.Timeout | undefined;
  let lastEditTimeMs = -Infinity;
  let wasFocused = window.state.focused;

  return Disposable.from(
    window.onDidChangeActiveTextEditor(listener),
    window.onDidChangeWindowState(({ focused }) => {
      // This event also fires on the first keystroke after inactivity, with `focused` unchanged.
      if (focused && !wasFocused) listener();
      wasFocused = focused;
    }),
    workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
      if (document !== window.activeTextEditor?.document || !contentChanges.length) return;
      // The edit triggers a completion request, so no cursor notification is needed.
      clearTimeout(debounceTimer);
      lastEditTimeMs = performance.now();
    }),
    window.onDidChangeTextEditorSelection(({ textEditor }) => {
      if (textEditor !== window.activeTextEditor) return;
      if (performance.now() - lastEditTimeMs < MAX_EDIT_TO_MOVE_DELAY_MS) return;
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(listener, DEBOUNCE_MS);
    }),
    new Disposable(() => clearTimeout(debounceTimer)),
  );
}
