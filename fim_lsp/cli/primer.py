"""`fim-lsp primer`: generate the project preamble, .fimprimer, from the project's source files."""

import os
import shlex
from argparse import Namespace

from fim_lsp.cli.terminal import load_strict_settings, print_warning, validate_directories
from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.common.paths import find_repository_root
from fim_lsp.prompt.token_budget import estimate_token_count
from fim_lsp.retrieval.preamble import PREAMBLE_FILE_NAME
from fim_lsp.retrieval.preamble_generator import MIN_FILE_COUNT, generate_preamble
from fim_lsp.retrieval.source_files import iterate_source_files


def run(options: Namespace) -> int:
    directory = options.directory
    prompt_token_limit = load_strict_settings({}).primer_tokens
    output_path = (find_repository_root(directory.resolve()) or directory) / PREAMBLE_FILE_NAME
    token_budget = prompt_token_limit if options.tokens is None else options.tokens
    validate_directories([directory])
    if token_budget < 1:
        raise UserError("--tokens, which defaults to the setting `primer_tokens`, must be 1 or more.")

    preamble = generate_preamble([path for path, _ in iterate_source_files(directory)], token_budget)
    if not preamble:
        raise UserError(
            f"Found nothing that {MIN_FILE_COUNT} source files in {directory} share "
            f"and that fits in {token_budget} tokens."
        )
    if token_budget > prompt_token_limit:
        print_warning(f"Prompts include only {prompt_token_limit} tokens of it, unless you raise `primer_tokens`.")
    if options.print:
        print(preamble, end="")
        return 0
    if os.path.lexists(output_path):
        raise UserError(f"{output_path} already exists and was not modified. Use --print to see a new preamble.")
    write_atomically(output_path, preamble.encode())
    print(f"Wrote {output_path}, about {estimate_token_count(preamble)} tokens. Edit it, then measure its effect:")
    print(f"  fim-lsp eval repo {shlex.quote(str(directory))} --versus primer_tokens=0")
    return 0
