"""The `fim-lsp` entry point. A subcommand's module is imported only when it runs, so that `serve` starts quickly."""

import io
import os
import sys
from importlib import import_module

from fim_lsp.cli.arguments import build_parser
from fim_lsp.common.errors import OUT_OF_MEMORY_MESSAGE, UserError
from fim_lsp.config.settings import get_settings_schema

# The shell's convention: 128 plus the signal number.
SIGINT_EXIT_CODE = 130
SIGPIPE_EXIT_CODE = 141


def main(arguments: list[str] | None = None) -> int:
    # stdout carries source code, and Windows would encode a pipe in the legacy code page.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    options = build_parser().parse_args(arguments)
    # The settings that were passed on the command line.
    options.flags = {
        name: value for name in get_settings_schema() if (value := getattr(options, name, None)) is not None
    }
    try:
        return import_module(f"fim_lsp.cli.{options.module or options.command}").run(options)
    except UserError as error:
        print(f"fim-lsp: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"fim-lsp: {OUT_OF_MEMORY_MESSAGE}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return SIGINT_EXIT_CODE
    except BrokenPipeError:
        # The reader exited, as `head` does. Redirect stdout, or Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SIGPIPE_EXIT_CODE
