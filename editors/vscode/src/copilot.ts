// Reports a conflict with Copilot. VS Code shows one inline completion at a time and does not name its provider.

import { commands, extensions, type Memento, window, workspace } from "vscode";
import { isEnabled, isLanguageEnabled } from "./settings";

const NOTICE_SHOWN_KEY = "toldOfCopilot";
const COPILOT_ENABLE_SETTING = "github.copilot.enable";

export async function showCopilotNoticeOnce(globalState: Memento): Promise<void> {
  const language = window.activeTextEditor?.document.languageId;
  if (!language || globalState.get(NOTICE_SHOWN_KEY)) return;
  if (!["github.copilot", "github.copilot-chat"].some((id) => extensions.getExtension(id)?.isActive)) return;
  const copilotLanguages = workspace.getConfiguration().get<Record<string, boolean>>(COPILOT_ENABLE_SETTING);
  if (!copilotLanguages || !isLanguageEnabled(language, copilotLanguages)) return;
  if (!isEnabled() || !isLanguageEnabled(language)) return;

  void globalState.update(NOTICE_SHOWN_KEY, true);
  const message = "Copilot's inline suggestions are on too, so the grey text may be Copilot's and not fim-lsp's.";
  if (await window.showInformationMessage(message, "Open Copilot's Setting")) {
    await commands.executeCommand("workbench.action.openSettings", COPILOT_ENABLE_SETTING);
  }
}
