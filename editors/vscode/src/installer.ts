// The user interface for install_server.py, which installs the server into the extension's storage directory.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { type ExtensionContext, type LogOutputChannel, ProgressLocation, window } from "vscode";
import { findExecutable, findVenvExecutable } from "./executables";
import { escapeLinks, showErrorWithLogButton } from "./notifications";
import type { StatusItem } from "./statusBar";

const DECLINED_KEY = "installDeclined";
const DECLINED_EXIT_CODE = 2;
const UV_INSTALL_URL = "https://docs.astral.sh/uv/getting-started/installation/";

type Command = [executable: string, ...args: string[]];

export class Installer {
  private readonly venvDirectory: string;

  constructor(
    private readonly context: ExtensionContext,
    private readonly status: StatusItem,
    private readonly log: LogOutputChannel,
  ) {
    this.venvDirectory = join(context.globalStorageUri.fsPath, "server");
  }

  /**
   * Installs or upgrades the server if needed, and returns the path of its executable.
   * `abortSignal` cancels the confirmation prompt, but not an installation in progress.
   */
  async ensureInstalled(abortSignal: AbortSignal): Promise<string | undefined> {
    const findInstalledServer = () => findVenvExecutable(this.venvDirectory, "fim-lsp");
    const previousServer = findInstalledServer();
    if (!previousServer && this.context.globalState.get(DECLINED_KEY)) return undefined;
    const python = await this.findPython();
    if (!python) {
      void window.showErrorMessage(
        `fim-lsp needs Python or uv to install its server. [Install uv](${UV_INSTALL_URL}).`,
      );
      return previousServer;
    }
    const { exitCode, lastLine } = await this.runInstallScript(python, abortSignal);
    if (exitCode === 0) return findInstalledServer();
    if (exitCode === DECLINED_EXIT_CODE) return previousServer;
    const failureSummary = previousServer
      ? "could not upgrade its server, and uses the old one"
      : "could not install its server";
    void showErrorWithLogButton(`fim-lsp ${failureSummary}. ${lastLine}`);
    return previousServer && findInstalledServer();
  }

  async clearDeclinedFlag(): Promise<void> {
    await this.context.globalState.update(DECLINED_KEY, undefined);
  }

  private async findPython(): Promise<Command | undefined> {
    const candidates = [
      [findVenvExecutable(this.venvDirectory, "python")],
      ...["python3", "python", "py"].map((name) => [findExecutable(name)]),
      [findExecutable("uv"), "run", "--no-project", "--no-config", "python"],
    ];
    for (const [executable, ...args] of candidates as [string | undefined, ...string[]][]) {
      if (!executable) continue;
      try {
        // The executable may be Python 2, or a stub that only prints installation instructions.
        const versionCheck = "import sys; sys.exit(sys.version_info < (3, 8))";
        await promisify(execFile)(executable, [...args, "-I", "-c", versionCheck], {
          cwd: homedir(),
          windowsHide: true,
        });
        return [executable, ...args];
      } catch (error) {
        this.log.info(`Skipping the Python candidate ${executable}: ${error}`);
      }
    }
    return undefined;
  }

  private async runInstallScript([executable, ...args]: Command, abortSignal: AbortSignal) {
    const distDirectory = this.context.asAbsolutePath("dist");
    const wheelName = readdirSync(distDirectory).find((name) => name.endsWith(".whl"))!;
    const scriptArgs = [join(distDirectory, "install_server.py"), this.venvDirectory, join(distDirectory, wheelName)];
    const child = spawn(executable, [...args, ...scriptArgs], {
      cwd: homedir(),
      env: { ...process.env, PYTHONUNBUFFERED: "1", PYTHONIOENCODING: "utf-8" },
      windowsHide: true,
    });
    const processClosed = once(child, "close");
    let lastLine = "";
    let reportProgress: ((message: string) => void) | undefined;
    child.stdin.on("error", (error) => this.log.warn(`Cannot write to the installer's stdin: ${error}`));
    createInterface(child.stderr).on("line", (line) => this.log.warn(line));
    createInterface(child.stdout).on("line", async (line) => {
      this.log.info(line);
      if (line.startsWith("? ")) {
        const isConfirmed = await this.confirmInstall(line.slice(2), abortSignal);
        child.stdin.write(isConfirmed ? "y\n" : "n\n");
      } else if (line.trim()) {
        lastLine = line;
        reportProgress ??= showProgress(processClosed);
        reportProgress(line);
        this.status.show({ state: "installing", message: line });
      }
    });
    const [exitCode] = await processClosed;
    return { exitCode: exitCode as number | null, lastLine };
  }

  private async confirmInstall(question: string, abortSignal: AbortSignal): Promise<boolean> {
    if (abortSignal.aborted) return false;
    // The notification hides after a timeout. Clicking the status bar item shows the prompt again.
    this.status.show({ state: "absent", message: question });
    const answer = await Promise.race([
      window.showInformationMessage(escapeLinks(question), "Install", "Not Now"),
      once(abortSignal, "abort").then(() => undefined),
    ]);
    if (answer === "Not Now") await this.context.globalState.update(DECLINED_KEY, true);
    return answer === "Install";
  }
}

function showProgress(completion: Promise<unknown>): (message: string) => void {
  let reportProgress = (_: string) => {};
  void window.withProgress({ location: ProgressLocation.Notification, title: "fim-lsp" }, (progress) => {
    reportProgress = (message) => progress.report({ message: escapeLinks(message) });
    return completion;
  });
  return (message) => reportProgress(message);
}
