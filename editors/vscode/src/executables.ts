// Locates executables. The workspace is never searched: opening a cloned repository must not run its code.

import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join, resolve } from "node:path";

const IS_WINDOWS = process.platform === "win32";
const EXECUTABLE_SUFFIX = IS_WINDOWS ? ".exe" : "";

export function findExecutable(name: string): string | undefined {
  const directories = [...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".local", "bin")];
  return directories
    .filter((directory) => isAbsolute(directory))
    .map((directory) => join(directory, name + EXECUTABLE_SUFFIX))
    .find(isExecutable);
}

export function findVenvExecutable(directory: string, name: string): string | undefined {
  const path = join(directory, IS_WINDOWS ? "Scripts" : "bin", name + EXECUTABLE_SUFFIX);
  return isExecutable(path) ? path : undefined;
}

export function resolveFromHome(path: string): string {
  return resolve(homedir(), path.replace(/^~(?=[/\\])/, "."));
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
