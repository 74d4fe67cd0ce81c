"""`fim-lsp train judge` fits the next-edit reranker. `fim-lsp train editor` fine-tunes the documentation rewriter."""

import asyncio
from argparse import Namespace
from pathlib import Path

from msgspec import json

from fim_lsp.cli.terminal import (
    load_strict_settings,
    open_engine,
    print_engine_status,
    print_warning,
    validate_directories,
    validate_sample_count,
)
from fim_lsp.common.atomic_write import atomic_path, write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.datasets.documentation_edits import sample_documentation_examples
from fim_lsp.datasets.next_edit_cases import sample_next_edit_cases
from fim_lsp.engine.backends.registry import query_free_gpu_memory
from fim_lsp.next_edit.pipeline import NextEditEngine
from fim_lsp.next_edit.reranker import RERANKER_FORMAT_VERSION, EditReranker, get_reranker_path
from fim_lsp.training.reranker import collect_labeled_samples, fit_reranker_weights

SMALL_SEQ2SEQ_MODEL = "google/flan-t5-small"
LARGE_SEQ2SEQ_MODEL = "google/flan-t5-large"
LARGE_SEQ2SEQ_MIN_FREE_BYTES = 22e9


def run(options: Namespace) -> int:
    validate_directories(options.directories)
    validate_sample_count(options.sample)
    if options.subject == "judge":
        asyncio.run(_train_reranker(options))
    else:
        _train_rewriter(options)
    return 0


async def _train_reranker(options: Namespace) -> None:
    settings = load_strict_settings(options.flags)
    cases = sample_next_edit_cases(options.directories, options.sample, options.seed, any_hunk=True)
    async with open_engine(settings) as engine:
        status = await engine.wait_until_ready()
        if not status.can_score:
            raise UserError("The reranker needs logit features, which no remote server provides. Unset `engine.url`.")
        samples = await collect_labeled_samples(cases, NextEditEngine(engine, min_probability=0))
    repository_names = " ".join(directory.resolve().name for directory in options.directories)
    command = f"fim-lsp train judge {repository_names} --sample {options.sample} --seed {options.seed}"
    reranker = EditReranker(RERANKER_FORMAT_VERSION, status.model, command, fit_reranker_weights(samples))
    output_path = get_reranker_path(status.model)
    write_atomically(output_path, json.encode(reranker) + b"\n")
    print(f"Fitted to {len(samples)} candidates from {len(cases)} changes. {status.model} now uses {output_path}")
    print("Validate it on other repositories with `fim-lsp eval edits`. Delete that file to undo this.")


def _train_rewriter(options: Namespace) -> None:
    from fim_lsp.engine.backends.huggingface.seq2seq import load_seq2seq
    from fim_lsp.training.seq2seq import split_by_file, train_seq2seq

    output_directory: Path = options.output.expanduser().resolve()
    if output_directory.exists() or not output_directory.parent.is_dir():
        raise UserError(f"--output is {output_directory}, but must be a new directory whose parent exists.")
    if not (options.minutes > 0 and options.learning_rate > 0):
        raise UserError("--minutes and --learning-rate must be more than 0.")
    base_model_name = load_strict_settings({"prose_model": options.base or _select_default_base_model()}).prose_model
    model, tokenizer = load_seq2seq(base_model_name, print_engine_status)
    print_engine_status(None)

    sampling_arguments = (options.directories, options.sample, options.seed)
    history_examples = sample_documentation_examples(*sampling_arguments, synthetic=False)
    synthetic_examples = sample_documentation_examples(*sampling_arguments, synthetic=True)
    training_set, validation_set = split_by_file(history_examples + synthetic_examples, tokenizer)
    print_warning(
        f"{len(history_examples)} examples from git history and {len(synthetic_examples)} synthetic ones. "
        f"{len(validation_set)} are for validation."
    )
    time_limit_seconds = 60 * options.minutes
    result = train_seq2seq(
        model, training_set, validation_set, time_limit_seconds, options.learning_rate, print_warning
    )
    with atomic_path(output_directory) as temporary_directory:
        model.save_pretrained(temporary_directory)
        tokenizer.save_pretrained(temporary_directory)
    if result.stopped_early:
        print("Training stopped early.")
    print(f"The validation loss went from {result.initial_loss:.3f} to {result.best_loss:.4f}.")
    print(f"To use the model, set `prose_model` to {output_directory}")


def _select_default_base_model() -> str:
    free_gpu_bytes = max(query_free_gpu_memory().values(), default=0)
    return LARGE_SEQ2SEQ_MODEL if free_gpu_bytes >= LARGE_SEQ2SEQ_MIN_FREE_BYTES else SMALL_SEQ2SEQ_MODEL
