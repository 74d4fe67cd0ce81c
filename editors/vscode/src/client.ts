// The LSP client for one server process. vscode-languageclient synchronizes documents and requests completions.

import { homedir } from "node:os";
import { InlineCompletionTriggerKind, type LogOutputChannel, window } from "vscode";
import {
  CloseAction,
  ErrorAction,
  type InitializeParams,
  LanguageClient,
  MessageType,
  ShowMessageNotification,
} from "vscode-languageclient/node";
import type { NextEditController } from "./nextEditController";
import { escapeLinks, showErrorWithLogButton } from "./notifications";
import { getServerSettings } from "./settings";

export const DOCUMENT_SELECTOR = [{ scheme: "file" }, { scheme: "untitled" }, { scheme: "vscode-notebook-cell" }];

export class FimLanguageClient extends LanguageClient {
  constructor(executable: string, log: LogOutputChannel, nextEdits: NextEditController, onExit: () => void) {
    super(
      "fim-lsp",
      // The default cwd is the workspace, from which a wrapper script's `python -m` would import modules.
      { command: executable, args: ["serve"], options: { cwd: homedir() } },
      {
        documentSelector: DOCUMENT_SELECTOR,
        outputChannel: log,
        initializationOptions: getServerSettings,
        initializationFailedHandler: () => false,
        middleware: {
          provideInlineCompletionItems: async (document, position, context, token, next) => {
            // Ghost text would consume the next Tab press of the edit chain.
            const isSuppressed = () =>
              nextEdits.isInChain && context.triggerKind === InlineCompletionTriggerKind.Automatic;
            const result = isSuppressed() ? undefined : await next(document, position, context, token);
            const item = (Array.isArray(result) ? result : result?.items)?.[0];
            if (!item || isSuppressed()) return [];
            await nextEdits.recordGhostText(document, position, item);
            return result;
          },
        },
        errorHandler: {
          error: () => ({ action: ErrorAction.Continue, handled: true }),
          closed: () => {
            // Deferred until vscode-languageclient has cleaned up.
            setTimeout(onExit);
            return { action: CloseAction.DoNotRestart, message: "The server has stopped.", handled: true };
          },
        },
      },
    );
    this.onNotification(ShowMessageNotification.type, ({ type, message }) => {
      if (type === MessageType.Error) {
        log.error(message);
        void showErrorWithLogButton(message);
      } else if (type === MessageType.Warning) {
        log.warn(message);
        void window.showWarningMessage(escapeLinks(message));
      } else {
        void window.showInformationMessage(escapeLinks(message));
      }
    });
  }

  protected override fillInitializeParams(params: InitializeParams): void {
    super.fillInitializeParams(params);
    params.capabilities.experimental = { fimLspStatus: true, fimLspFollowUps: true };
  }

  /** Logs the error without a notification. The base class shows several notifications for one failure. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}
