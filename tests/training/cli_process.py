"""Runs the `fim-lsp` command in a subprocess."""

import subprocess
import sys

CLI_COMMAND = [sys.executable, "-m", "fim_lsp"]


def run_cli(*arguments, command=CLI_COMMAND, **process_options):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, **process_options)
