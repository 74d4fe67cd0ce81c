// The `fim-lsp.*` settings.

import { ConfigurationTarget, workspace } from "vscode";
import manifest from "../package.json";

const SECTION = "fim-lsp";
const PROPERTIES: Record<string, { scope: string }> = manifest.contributes.configuration.properties;

/** Returns the value that the user has set for `name`, or undefined. Never returns the default. */
export function getSetting<T>(name: string): T | undefined {
  const configuration = workspace.getConfiguration(SECTION);
  const values = configuration.inspect<T>(name);
  // The manifest's scope is not sufficient: VS Code does not filter a workspace's `"fim-lsp": {"server_path": ...}`.
  const isMachineScoped = PROPERTIES[`${SECTION}.${name}`]?.scope === "machine";
  const usesWorkspaceValue = !isMachineScoped && values?.workspaceValue !== undefined;
  return usesWorkspaceValue ? configuration.get<T>(name) : values?.globalValue;
}

/** Returns the settings to send to the server. Defaults are omitted, because they would override its config file. */
export function getServerSettings(): Record<string, unknown> {
  const names = Object.keys(PROPERTIES).map((key) => key.slice(SECTION.length + 1));
  const entries = names.filter((name) => name !== "server_path").map((name) => [name, getSetting(name)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function isEnabled(): boolean {
  return getSetting<boolean>("enabled") ?? true;
}

export function isLanguageEnabled(
  language: string,
  enabledByLanguage = getSetting<Record<string, boolean>>("languages"),
): boolean {
  return enabledByLanguage?.[language] ?? enabledByLanguage?.["*"] ?? true;
}

// The setters write to the scope that takes effect: the workspace if it overrides the user's value.

export async function setEnabled(enabled: boolean): Promise<void> {
  const configuration = workspace.getConfiguration(SECTION);
  const target = getConfigurationTarget(configuration.inspect("enabled")?.workspaceValue);
  await configuration.update("enabled", enabled, target);
}

export async function setLanguageEnabled(language: string, enabled: boolean): Promise<void> {
  const configuration = workspace.getConfiguration(SECTION);
  const values = configuration.inspect<Record<string, boolean>>("languages");
  const target = getConfigurationTarget(values?.workspaceValue?.[language]);
  const currentLanguages = target === ConfigurationTarget.Workspace ? values?.workspaceValue : values?.globalValue;
  await configuration.update("languages", { ...currentLanguages, [language]: enabled }, target);
}

export async function setModel(model: string): Promise<void> {
  await workspace.getConfiguration(SECTION).update("model", model, ConfigurationTarget.Global);
}

function getConfigurationTarget(workspaceValue: unknown): ConfigurationTarget {
  return workspaceValue === undefined ? ConfigurationTarget.Global : ConfigurationTarget.Workspace;
}
