// Starts the server, restarts it after a crash, and sends it editor events.

import { commands, languages, type LogOutputChannel, window } from "vscode";
import { DOCUMENT_SELECTOR, FimLanguageClient } from "./client";
import { findExecutable, isExecutable, resolveFromHome } from "./executables";
import type { Installer } from "./installer";
import type { NextEditController } from "./nextEditController";
import { showErrorWithLogButton } from "./notifications";
import { getServerSettings, getSetting } from "./settings";
import type { Status, StatusItem } from "./statusBar";

const MAX_CRASH_COUNT = 5;
const CRASH_WINDOW_MS = 180_000;
const STARTING_STATUS: Status = { state: "loading", message: "Starting the server." };
const NOT_INSTALLED_STATUS: Status = { state: "absent", message: "The server is not installed. Click to install it." };

export class ServerManager {
  executable: string | undefined;
  private client: FimLanguageClient | undefined;
  private launchController = new AbortController();
  private pendingLaunch: Promise<void> = Promise.resolve();
  private crashTimesMs: number[] = [];
  private snoozeEndTimeMs = 0;

  constructor(
    private readonly installer: Installer,
    private readonly status: StatusItem,
    private readonly log: LogOutputChannel,
    private readonly nextEdits: NextEditController,
  ) {}

  restart(): void {
    this.crashTimesMs = [];
    this.relaunch();
  }

  async stop(): Promise<void> {
    this.launchController.abort();
    this.nextEdits.handleNotification();
    const client = this.client;
    this.client = undefined;
    // dispose() rejects if the server is starting or unresponsive. vscode-languageclient then kills the process.
    await client?.dispose().catch((error) => this.log.info(`${error}`));
  }

  get isSnoozed(): boolean {
    return this.snoozeEndTimeMs > Date.now();
  }

  snooze(seconds: number): void {
    this.snoozeEndTimeMs = Date.now() + seconds * 1000;
    this.sendNotification("fim-lsp/snooze", { seconds });
  }

  sendSettings(): void {
    this.sendNotification("workspace/didChangeConfiguration", { settings: { "fim-lsp": getServerSettings() } });
  }

  sendCursorPosition(): void {
    this.sendNotificationAtCursor("fim-lsp/didMoveCursor");
  }

  /** Handles Esc. VS Code has no event for the dismissal of an inline completion. */
  async dismissCompletion(): Promise<void> {
    this.sendNotificationAtCursor("fim-lsp/didDismiss");
    await commands.executeCommand("editor.action.inlineSuggest.hide");
    this.nextEdits.clearGhostText();
  }

  dismissNextEdit(): void {
    if (this.nextEdits.dismiss()) this.sendNotification("fim-lsp/didDismissFollowUp", {});
  }

  private sendNotificationAtCursor(method: string): void {
    const editor = window.activeTextEditor;
    if (!editor || !languages.match(DOCUMENT_SELECTOR, editor.document)) return;
    const { line, character } = editor.selection.active;
    const textDocument = { uri: editor.document.uri.toString() };
    this.sendNotification(method, { textDocument, position: { line, character } });
  }

  private sendNotification(method: string, params: object): void {
    // vscode-languageclient logs a failure, and `launch` sends the current state to the next server.
    if (this.client?.isRunning()) this.client.sendNotification(method, params).catch(() => {});
  }

  private relaunch(): void {
    const stopped = this.stop();
    this.launchController = new AbortController();
    const { signal } = this.launchController;
    // Launches are serialized, so that two installers never share a directory and two models are never in memory.
    this.pendingLaunch = Promise.all([this.pendingLaunch, stopped])
      .then(() => this.launch(signal))
      .catch((error) => this.reportError(error instanceof Error ? error.message : `${error}`));
  }

  private async launch(abortSignal: AbortSignal): Promise<void> {
    if (abortSignal.aborted) return;
    this.status.show(STARTING_STATUS);
    const executable =
      getConfiguredExecutable() ?? findExecutable("fim-lsp") ?? (await this.installer.ensureInstalled(abortSignal));
    if (abortSignal.aborted) return;
    if (!executable) return this.status.show(NOT_INSTALLED_STATUS);

    this.status.show(STARTING_STATUS);
    this.executable = executable;
    this.log.info(`Starting ${executable}`);
    const settings = JSON.stringify(getServerSettings());
    let hasStarted = false;
    const client = new FimLanguageClient(executable, this.log, this.nextEdits, () => {
      if (hasStarted && !abortSignal.aborted) this.handleCrash();
    });
    this.client = client;
    const retriggerWhenReady = createRetriggerListener();
    client.onNotification("fim-lsp/status", (status: Status) => {
      if (abortSignal.aborted) return;
      this.status.show(status);
      retriggerWhenReady(status);
    });
    client.onNotification("fim-lsp/followUp", (params) => this.nextEdits.handleNotification(params));
    // Not awaited: an unresponsive executable must not block the next launch.
    client.start().then(
      () => {
        hasStarted = true;
        if (settings !== JSON.stringify(getServerSettings())) this.sendSettings();
        if (this.isSnoozed) this.snooze(Math.ceil((this.snoozeEndTimeMs - Date.now()) / 1000));
        this.sendCursorPosition();
      },
      () => {
        if (!abortSignal.aborted) this.reportError(`${executable} did not start. The log has its output.`);
      },
    );
  }

  private handleCrash(): void {
    const now = Date.now();
    this.crashTimesMs = [...this.crashTimesMs.filter((time) => now - time < CRASH_WINDOW_MS), now];
    if (this.crashTimesMs.length < MAX_CRASH_COUNT) this.relaunch();
    else this.reportError("The server keeps stopping. Read the log, then restart it from the status bar.");
  }

  private reportError(message: string): void {
    this.log.error(message);
    this.status.show({ state: "error", message });
    void showErrorWithLogButton(`fim-lsp: ${message}`);
  }
}

/**
 * Returns a status listener that triggers inline completion once the model is ready. VS Code abandons requests that
 * wait for the model to load, so keystrokes during loading would otherwise get no suggestion.
 */
function createRetriggerListener(): (status: Status) => void {
  const getDocumentVersionKey = () => {
    const document = window.activeTextEditor?.document;
    return `${document?.uri} ${document?.version}`;
  };
  let versionKeyWhenReady: string | undefined;
  let wasLoading = false;
  return ({ state }) => {
    if (state !== "ready") {
      wasLoading ||= state === "loading" || state === "downloading";
      return;
    }
    if (wasLoading && window.activeTextEditor?.document.isDirty && getDocumentVersionKey() !== versionKeyWhenReady) {
      void commands.executeCommand("editor.action.inlineSuggest.trigger", { explicit: false });
    }
    wasLoading = false;
    versionKeyWhenReady = getDocumentVersionKey();
  };
}

function getConfiguredExecutable(): string | undefined {
  const configuredPath = getSetting<string>("server_path");
  if (!configuredPath) return undefined;
  const path = resolveFromHome(configuredPath);
  if (!isExecutable(path)) {
    throw new Error(`There is no program at ${path}. Correct or clear fim-lsp.server_path.`);
  }
  return path;
}
