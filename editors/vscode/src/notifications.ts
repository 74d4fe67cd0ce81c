// Notifications that contain text from another process.

import { commands, window } from "vscode";

/** Breaks `[label](command:...)` links in `text`. Notifications render them and have no escape syntax. */
export function escapeLinks(text: string): string {
  return text.replaceAll("](", "] (");
}

export async function showErrorWithLogButton(message: string): Promise<void> {
  if (await window.showErrorMessage(escapeLinks(message), "Show Log")) await commands.executeCommand("fim-lsp.showLog");
}
