// The extension's entry point: creates the components and registers commands and event listeners.

import { commands, type ExtensionContext, window, workspace } from "vscode";
import { pickModel, promptForSnooze, showMenu, showStatistics, toggleLanguage } from "./commands";
import { showCopilotNoticeOnce } from "./copilot";
import { onCursorIdle } from "./cursor";
import { Installer } from "./installer";
import { NextEditController, type TabFallback } from "./nextEditController";
import { ServerManager } from "./serverManager";
import { getSetting, isEnabled, setEnabled } from "./settings";
import { StatusItem } from "./statusBar";

let activeServer: ServerManager | undefined;

export function activate(context: ExtensionContext): void {
  const log = window.createOutputChannel("fim-lsp", { log: true });
  const status = new StatusItem();
  const installer = new Installer(context, status, log);
  const nextEdits = new NextEditController();
  const server = new ServerManager(installer, status, log, nextEdits);
  activeServer = server;

  const commandHandlers = {
    menu: () => showMenu(server, status),
    toggle: () => setEnabled(!isEnabled()),
    toggleLanguage,
    snooze: () => promptForSnooze(server),
    dismiss: () => server.dismissCompletion(),
    follow: (fallback?: TabFallback) => nextEdits.jumpOrAccept(fallback),
    forwardCommand: (command: string) => nextEdits.forwardCommand(command),
    dismissFollowUp: () => server.dismissNextEdit(),
    pickModel,
    restart: () => server.restart(),
    install: () => installer.clearDeclinedFlag().then(() => server.restart()),
    showStatistics: () => showStatistics(server),
    showLog: () => log.show(),
  };
  let serverPath = getSetting("server_path");
  context.subscriptions.push(
    log,
    status,
    nextEdits,
    ...Object.entries(commandHandlers).map(([name, handler]) => commands.registerCommand(`fim-lsp.${name}`, handler)),
    onCursorIdle(() => {
      server.sendCursorPosition();
      void showCopilotNoticeOnce(context.globalState);
    }),
    // A language change closes and reopens the document, and the server's status depends on the language.
    workspace.onDidOpenTextDocument((document) => {
      if (document === window.activeTextEditor?.document) setTimeout(() => server.sendCursorPosition());
    }),
    workspace.onDidChangeConfiguration((change) => {
      void showCopilotNoticeOnce(context.globalState);
      if (!change.affectsConfiguration("fim-lsp")) return;
      const previousServerPath = serverPath;
      serverPath = getSetting("server_path");
      if (serverPath === previousServerPath) server.sendSettings();
      else server.restart();
    }),
  );
  server.restart();
}

export async function deactivate(): Promise<void> {
  await activeServer?.stop();
}
