"""`fim-lsp train fim`: train a LoRA adapter on a workspace, then validate it on held-out files."""

import math
import sys
from argparse import Namespace
from importlib.util import find_spec

from fim_lsp.cli.terminal import load_strict_settings, print_engine_status, print_warning, validate_directories
from fim_lsp.cli.train_data import build_transform_config
from fim_lsp.common.errors import UserError
from fim_lsp.config.adapter_assignments import find_workspace_root
from fim_lsp.config.settings import Settings
from fim_lsp.datasets.corpus import Corpus
from fim_lsp.evaluation.sequential_infill import sample_infill_sequences
from fim_lsp.models.lora import LoraAdapter
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.significance import MIN_SEQUENCE_COUNT

CHARACTERS_PER_TOKEN = 4


def run(options: Namespace) -> int:
    validate_directories([options.directory])
    settings = load_strict_settings(options.flags)
    config = build_transform_config(options)
    _validate_options(options, settings)
    corpus = Corpus.from_directories([options.directory], config.seed)
    workspace = find_workspace_root(options.directory)
    training_paths, held_out_paths = corpus.split_held_out()
    base_model = BaseModel.from_settings(settings, print_engine_status, include_weights=True)
    print_engine_status(None)

    # These modules need the extra `train`, and take seconds to import.
    from fim_lsp.cli.train_validation import validate_adapter
    from fim_lsp.training.lora import free_memory
    from fim_lsp.training.run import IS_MAIN_PROCESS, TrainingRun
    from fim_lsp.training.time_limit import Budget

    source_path = options.directory.resolve()
    training_run = TrainingRun(
        source_path, workspace, base_model, config, options.learning_rate, training_paths, held_out_paths
    ).restore_split()
    sequences = sample_infill_sequences(workspace, training_run.held_out_paths, options.holes, config.seed)
    character_count = sum(corpus.files[path] for path in training_run.training_paths)
    token_limit = max(1, round(options.epochs * character_count / CHARACTERS_PER_TOKEN))
    budget = Budget(60 * options.minutes, token_limit)
    if not IS_MAIN_PROCESS:
        if not training_run.is_trained:
            training_run.train_adapter(budget, lambda _: None)
        return 0

    held_out_count = len(training_run.held_out_paths)
    print_warning(str(corpus))
    print_warning(f"Training {base_model.name} on {base_model.device}, with {held_out_count} of the files held out.")
    if len(sequences) < MIN_SEQUENCE_COUNT:
        print_warning(
            f"It takes {MIN_SEQUENCE_COUNT} infill sequences to show a gain. "
            f"The held-out files and --holes give {len(sequences)}."
        )
    with training_run.acquire_lock(print_warning) as adapter_directory:
        if not training_run.is_trained:
            # No variable holds the trainer, so that `free_memory` can release its model before validation.
            training_run.save_adapter(
                training_run.train_adapter(budget, print_warning), budget.seen_token_count, adapter_directory
            )
            free_memory()
        validate_adapter(training_run, LoraAdapter.from_directory(adapter_directory), sequences, settings)
    return 0


def _validate_options(options: Namespace, settings: Settings) -> None:
    for name in ("minutes", "epochs", "learning_rate", "holes"):
        if not 0 < getattr(options, name) < math.inf:
            raise UserError(f"--{name.replace('_', '-')} must be more than 0.")
    if "adapter" in options.flags:
        raise UserError("Training starts from the base model, so --adapter is not allowed.")
    if settings.engine_url:
        raise UserError("The server at `engine.url` cannot use an adapter. For local use, add --engine-url ''.")
    if not (find_spec("peft") and find_spec("accelerate")):
        raise UserError(f"Training needs the extra `train`: install peft and accelerate for {sys.executable}.")
