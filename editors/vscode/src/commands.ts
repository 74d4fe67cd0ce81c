// Handlers of the interactive commands.

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import { commands, window, workspace } from "vscode";
import type { ServerManager } from "./serverManager";
import { getSetting, isEnabled, isLanguageEnabled, setLanguageEnabled, setModel } from "./settings";
import type { StatusItem } from "./statusBar";

export async function showMenu(server: ServerManager, status: StatusItem): Promise<void> {
  const language = window.activeTextEditor?.document.languageId;
  const formatToggleLabel = (isActive: boolean) => (isActive ? "Turn off" : "Turn on");
  const items = [
    { label: `${formatToggleLabel(isEnabled())} suggestions`, command: "toggle" },
    ...(language
      ? [{ label: `${formatToggleLabel(isLanguageEnabled(language))} for ${language}`, command: "toggleLanguage" }]
      : []),
    { label: server.isSnoozed ? "End or change the snooze" : "Snooze", command: "snooze" },
    { label: "Pick a model", command: "pickModel" },
    { label: "Restart the server", command: "restart" },
    { label: "Show statistics", command: "showStatistics" },
    { label: "Show the log", command: "showLog" },
  ];
  const placeHolder = status.details.join(" · ");
  const selectedItem = await window.showQuickPick(items, { title: "fim-lsp", placeHolder });
  if (selectedItem) await commands.executeCommand(`fim-lsp.${selectedItem.command}`);
}

export async function toggleLanguage(): Promise<void> {
  const language = window.activeTextEditor?.document.languageId;
  if (language) await setLanguageEnabled(language, !isLanguageEnabled(language));
  else void window.showInformationMessage("fim-lsp: Open a file in that language first.");
}

export async function promptForSnooze(server: ServerManager): Promise<void> {
  const items = [
    ...(server.isSnoozed ? [{ label: "End the snooze", minutes: 0 }] : []),
    ...[5, 15, 60].map((minutes) => ({ label: `${minutes} minutes`, minutes })),
  ];
  const selectedItem = await window.showQuickPick(items, { title: "Snooze suggestions" });
  if (selectedItem) server.snooze(selectedItem.minutes * 60);
}

export async function showStatistics(server: ServerManager): Promise<void> {
  if (!server.executable) {
    void window.showInformationMessage("fim-lsp: The server is not installed.");
    return;
  }
  const { stdout } = await promisify(execFile)(server.executable, ["stats"], { cwd: homedir(), windowsHide: true });
  await window.showTextDocument(await workspace.openTextDocument({ content: stdout }));
}

export async function pickModel(): Promise<void> {
  const createHubModelItem = (id: string, description: string) => ({
    label: id,
    description,
    getModel: async () => id,
  });
  const items = [
    { label: "Automatic", description: "the one that suits this machine", getModel: async () => "" },
    createHubModelItem("ibm-granite/granite-4.0-350m", "small, for a CPU"),
    createHubModelItem("Qwen/Qwen2.5-Coder-1.5B", "larger, for a GPU"),
    { label: "A hub id…", description: "a model on Hugging Face", getModel: promptForHubId },
    { label: "A folder…", description: "a model on this machine", getModel: promptForModelDirectory },
  ];
  const placeHolder = `Now: ${getSetting<string>("model") || "automatic"}`;
  const selectedItem = await window.showQuickPick(items, { title: "Pick a model", placeHolder });
  const model = await selectedItem?.getModel();
  if (model !== undefined) await setModel(model);
}

async function promptForHubId(): Promise<string | undefined> {
  const id = await window.showInputBox({
    title: "The model's id on Hugging Face",
    placeHolder: "owner/name",
    validateInput: (text) => (/^\w[\w.-]*\/[\w.-]+$/.test(text.trim()) ? undefined : "An id has the form owner/name."),
  });
  return id?.trim();
}

async function promptForModelDirectory(): Promise<string | undefined> {
  const options = { title: "The model's folder", canSelectFiles: false, canSelectFolders: true };
  return (await window.showOpenDialog(options))?.[0]?.fsPath;
}
