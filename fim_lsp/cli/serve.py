"""`fim-lsp serve`: run the language server on stdin and stdout."""

from argparse import Namespace

from fim_lsp.lsp.server import serve


def run(options: Namespace) -> int:
    serve(options.flags)
    return 0
