// The status bar item.

import { StatusBarAlignment, ThemeColor, window } from "vscode";

/** The params of `fim-lsp/status`, plus the client-side states "absent" and "installing". */
export interface Status {
  state: "downloading" | "loading" | "ready" | "off" | "error" | "absent" | "installing";
  message: string;
  percent?: number | null;
  model?: string | null;
  device?: string | null;
  latencyMs?: number | null;
}

const APPEARANCE_BY_STATE: Record<Status["state"], [icon: string, label: string]> = {
  absent: ["cloud-download", "fim-lsp: install"],
  installing: ["loading~spin", "fim-lsp: installing"],
  downloading: ["loading~spin", "fim-lsp: downloading"],
  loading: ["loading~spin", "fim-lsp: loading"],
  ready: ["sparkle", "fim-lsp"],
  off: ["circle-slash", "fim-lsp: off"],
  error: ["error", "fim-lsp: error"],
};

export class StatusItem {
  private readonly item = window.createStatusBarItem("status", StatusBarAlignment.Right);
  /** The tooltip's lines: the message, the model and device, and the last latency. */
  details: string[] = [];

  constructor() {
    this.item.name = "fim-lsp";
  }

  show({ state, message, percent, model, device, latencyMs }: Status): void {
    const [icon, label] = APPEARANCE_BY_STATE[state];
    this.details = [
      message,
      model ? `${model} on ${device}` : "",
      latencyMs == null ? "" : `Last suggestion: ${Math.round(latencyMs)} ms`,
    ].filter(Boolean);
    const percentSuffix = percent == null ? "" : ` ${Math.round(percent)}%`;
    this.item.text = `$(${icon}) ${label}${percentSuffix}`;
    // A plain string, because a MarkdownString could contain command links.
    this.item.tooltip = this.details.join("\n");
    this.item.backgroundColor = state === "error" ? new ThemeColor("statusBarItem.errorBackground") : undefined;
    this.item.command = state === "absent" ? "fim-lsp.install" : "fim-lsp.menu";
    this.item.show();
  }

  dispose(): void {
    this.item.dispose();
  }
}
