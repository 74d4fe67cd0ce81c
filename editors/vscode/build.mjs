// Builds fim-lsp.vsix: the bundled extension, the server's wheel and its installer.

import { execFileSync } from "node:child_process";
import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createVSIX } from "@vscode/vsce";
import { build } from "esbuild";

process.chdir(import.meta.dirname);
rmSync("dist", { recursive: true, force: true });

const { metafile } = await build({
  entryPoints: ["src/extension.ts"],
  outfile: "dist/extension.js",
  bundle: true,
  platform: "node",
  target: "node22",
  external: ["vscode"],
  metafile: true,
});

// The licences of the bundled packages must be distributed with their code.
const getPackageDirectory = (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [];
const bundledPackages = new Set(Object.keys(metafile.inputs).flatMap(getPackageDirectory));
const notices = [...bundledPackages].map((directory) => {
  const licenceFileName = readdirSync(directory).find((name) => /^licen[cs]e/i.test(name));
  return `== ${directory.split("node_modules/").at(-1)} ==\n\n${readFileSync(join(directory, licenceFileName), "utf8")}`;
});
writeFileSync("dist/THIRD_PARTY.txt", notices.join("\n"));

const pipWheelArgs = ["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", "../.."];
execFileSync(process.env.PYTHON || "python3", pipWheelArgs, { stdio: "inherit" });
copyFileSync("../install_server.py", "dist/install_server.py");
copyFileSync("../../constraints.txt", "dist/constraints.txt");

// vsce reads the licence only from the extension's directory.
copyFileSync("../../LICENSE", "LICENSE");
await createVSIX({ packagePath: "fim-lsp.vsix", dependencies: false, allowMissingRepository: true });
