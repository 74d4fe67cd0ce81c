"""The argument parser for all subcommands."""

import json
import re
from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from fim_lsp import __version__
from fim_lsp.config.settings import describe_allowed_values, get_settings_schema


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("fim-lsp", description="Code suggestions from a model on your own machine.")
    parser.add_argument("--version", action="version", version=f"fim-lsp {__version__}")
    # The module in cli/ that runs the subcommand, if it is not named after the subcommand.
    parser.set_defaults(module="")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_general_commands(commands)
    _add_models_command(commands)
    _add_eval_command(commands)
    _add_bench_command(commands)
    _add_train_command(commands)
    _add_adapters_command(commands)
    return parser


def _add_command_with_settings(subparsers: Any, name: str, summary: str) -> ArgumentParser:
    """Add a subcommand that has a flag for each setting, and return its parser."""
    parser = subparsers.add_parser(name, help=summary, description=summary)
    group = parser.add_argument_group("settings")
    for key, setting in get_settings_schema().items():
        help_text = setting["description"]
        default = json.dumps(setting["default"]).strip('"')
        if default:
            help_text += f" ({describe_allowed_values(key)}; default {default})"
        flag = "--" + re.sub("[_.]", "-", key)
        group.add_argument(flag, dest=key, default=SUPPRESS, metavar="VALUE", help=help_text)
    return parser


def _add_optional_directory(parser: ArgumentParser, help_text: str, default: Path | None = None) -> None:
    parser.add_argument("directory", nargs="?", type=Path, default=default, metavar="DIRECTORY", help=help_text)


def _add_general_commands(commands: Any) -> None:
    serve = _add_command_with_settings(commands, "serve", "Run the language server on stdin and stdout.")
    serve.add_argument("--stdio", action="store_true", help="ignored; accepted because some editors pass it")
    serve.add_argument("--clientProcessId", help=SUPPRESS)

    complete = _add_command_with_settings(commands, "complete", "Print the suggestion for a position in a file.")
    complete.add_argument("location", metavar="PATH:LINE:COLUMN", help="1-based; columns count characters")
    complete.add_argument("--automatic", action="store_true", help="truncate by confidence, as while typing")
    complete.add_argument("--json", action="store_true", help="print the text, its range and the latency as JSON")
    complete.add_argument("--show-prompt", action="store_true", help="also print the prompt")

    edit = _add_command_with_settings(commands, "edit", "Print the next edits for a change to a file, best first.")
    edit.add_argument("old_path", metavar="OLD", help="the file before the change")
    edit.add_argument("new_path", metavar="NEW", help="the file after the change")
    edit.add_argument("--json", action="store_true", help="print a list of LSP TextEdits for NEW, in UTF-16 units")

    _add_command_with_settings(commands, "doctor", "Check the device, the model and the grammars, and suggest fixes.")
    commands.add_parser("status", help="List the running engine daemons.")
    commands.add_parser("stop", help="Stop the engine daemons and free their memory. The next request restarts one.")

    stats = commands.add_parser("stats", help="Show how many suggestions were shown and accepted.")
    stats.add_argument("--days", type=int, default=14, help="number of days to report (default 14)")
    stats.add_argument("--json", action="store_true", help="print the rows as JSON")

    _add_command_with_settings(commands, "demo", "Complete five masked spans in sample files, with timings.")

    primer = commands.add_parser("primer", help="Generate a project's prompt preamble, .fimprimer, from its code.")
    _add_optional_directory(primer, "default: the current directory", default=Path())
    primer.add_argument("--tokens", type=int, help="approximate length (default: the setting primer_tokens)")
    primer.add_argument("--print", action="store_true", help="print the preamble instead of writing the file")


def _add_models_command(commands: Any) -> None:
    models = _add_command_with_settings(commands, "models", "List, download, remove and tune models.")
    models.add_argument("--json", action="store_true", help="print the list as JSON")
    actions = models.add_subparsers(dest="action", metavar="ACTION")

    listing = _add_command_with_settings(
        actions, "list", "Show each model's size and licence, and whether it fits in memory. This is the default."
    )
    # SUPPRESS preserves a --json that precedes `list`.
    listing.add_argument("--json", action="store_true", default=SUPPRESS, help="print the list as JSON")

    download = _add_command_with_settings(actions, "download", "Download a model, if it supports fill-in-the-middle.")
    download.add_argument("name", metavar="MODEL", help="a hub id")

    remove = _add_command_with_settings(actions, "remove", "Delete a model's hub cache entry and converted weights.")
    remove.add_argument("name", metavar="MODEL", help="a hub id, or a directory, which is not itself deleted")
    remove.add_argument("--cache-only", action="store_true", help="delete only the converted weights")

    tune = _add_command_with_settings(actions, "tune", "Evaluate the prompt layouts on a sample, and save the best.")
    _add_optional_directory(tune, "code to evaluate on (default: fim-lsp's source)")
    tune.add_argument("--sample", type=int, default=30, help="number of examples (default 30)")


def _add_eval_command(commands: Any) -> None:
    parser = _add_command_with_settings(commands, "eval", "Measure the accuracy of suggestions and next edits.")
    parser.add_argument("suite", choices=["repo", "humaneval", "edits", "prose"])
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY", help="projects, or HumanEval's files")
    parser.add_argument("--kinds", default="", metavar="A,B", help="kinds of example, or HumanEval sets (default all)")
    parser.add_argument("--sample", type=int, default=100, help="maximum examples of each kind (default 100)")
    parser.add_argument("--seed", type=int, default=0, help="random seed for sampling (default 0)")
    parser.add_argument("--automatic", action="store_true", help="send automatic requests instead of invoked ones")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    _add_versus_flag(parser)


def _add_bench_command(commands: Any) -> None:
    parser = _add_command_with_settings(
        commands, "bench", "Replay typing through the real server. With --peer, compare with a llama.vim baseline."
    )
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY", help="code to retype")
    parser.add_argument("--peer", metavar="URL", help="a running llama-server for the baseline")
    parser.add_argument(
        "--peer-chunks", type=int, default=16, help="chunks of recent files in the baseline's context (default 16)"
    )
    parser.add_argument("--places", type=int, default=60, help="number of samples to retype (default 60)")
    parser.add_argument("--seed", type=int, default=0, help="random seed for sampling (default 0)")
    parser.add_argument("--pause-ms", type=int, default=120, help="interval between keystrokes (default 120)")
    parser.add_argument(
        "--plain-only", action="store_true", help="skip the human-typing, busy-core and cursor-jump scenarios"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot the latencies to a .png or .svg file")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    _add_versus_flag(parser)


def _add_versus_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--versus",
        action="append",
        default=[],
        metavar="SETTING=VALUE",
        help="compare with a second run that overrides this setting; repeatable",
    )


def _add_train_command(commands: Any) -> None:
    train = commands.add_parser("train", help="Train an adapter on your code, or the models for next edits.")
    subjects = train.add_subparsers(dest="subject", required=True, metavar="SUBJECT")

    fim = _add_command_with_settings(
        subjects, "fim", "Train a LoRA adapter on a workspace, and switch it on there if it improves accuracy."
    )
    fim.set_defaults(module="train_fim")
    fim.add_argument("directory", type=Path, metavar="PATH", help="a project, or a directory in one")
    fim.add_argument("--minutes", type=float, default=15, help="training time limit (default 15)")
    fim.add_argument("--epochs", type=float, default=3, help="approximate maximum number of epochs (default 3)")
    fim.add_argument("--learning-rate", type=float, default=2e-4, help="default 0.0002")
    fim.add_argument("--holes", type=int, default=400, help="validation examples from held-out files (default 400)")
    _add_transform_flags(fim)

    data = _add_command_with_settings(subjects, "data", "Convert code to FIM training data, in JSONL.")
    data.set_defaults(module="train_data")
    data.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    data.add_argument("--output", type=Path, metavar="FILE", help="a new file (default: standard output)")
    data.add_argument("--no-packing", action="store_true", help="write one document per row")
    _add_transform_flags(data)

    reranker = _add_command_with_settings(subjects, "judge", "Fit the model's next edit reranker to git history.")
    _add_history_arguments(reranker, default_sample_count=1000)

    seq2seq = subjects.add_parser("editor", help="Fine-tune a T5 to update docstrings, comments and Markdown.")
    seq2seq.add_argument("--output", type=Path, required=True, metavar="DIRECTORY", help="a new model directory")
    seq2seq.add_argument("--base", metavar="MODEL", help="default: flan-t5-small, or flan-t5-large on a large GPU")
    seq2seq.add_argument("--minutes", type=float, default=20, help="training time limit (default 20)")
    seq2seq.add_argument("--learning-rate", type=float, default=1e-3, help="default 0.001; lower to continue training")
    _add_history_arguments(seq2seq, default_sample_count=5000)


def _add_transform_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--fim-rate", type=float, default=0.9, help="fraction of documents to transform (default 0.9)")
    parser.add_argument(
        "--cuts", choices=["characters", "nodes", "mixed"], default="mixed", help="split strategy (default mixed)"
    )
    parser.add_argument("--layouts", default="", metavar="A,B", help="such as psm,spm (default: as in inference)")
    parser.add_argument("--length", type=int, default=512, help="maximum tokens per row (default 512)")
    parser.add_argument(
        "--seed", type=int, default=0, help="random seed for the spans, the order and the held-out split (default 0)"
    )


def _add_history_arguments(parser: ArgumentParser, *, default_sample_count: int) -> None:
    parser.add_argument("directories", nargs="+", type=Path, metavar="REPO")
    parser.add_argument(
        "--sample", type=int, default=default_sample_count, help="maximum number of changes (default %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="random seed for sampling (default 0)")


def _add_adapters_command(commands: Any) -> None:
    adapters = commands.add_parser("adapters", help="List, switch and remove the adapters that `train fim` created.")
    actions = adapters.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="Show each adapter and the workspaces that use it. This is the default.")

    use = actions.add_parser("use", help="Switch an adapter on for a workspace.")
    use.add_argument("name", metavar="NAME")
    _add_optional_directory(use, "default: the workspace that it was trained on")

    off = actions.add_parser("off", help="Switch a workspace's adapter off.")
    _add_optional_directory(off, "default: the current directory", default=Path())

    remove = actions.add_parser("remove", help="Delete an adapter and its converted weights.")
    remove.add_argument("name", metavar="NAME")
