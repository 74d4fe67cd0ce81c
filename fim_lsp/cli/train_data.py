"""`fim-lsp train data`: write source code as FIM training data, in JSONL."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec import json
from tqdm import tqdm

from fim_lsp.cli.terminal import load_strict_settings, print_engine_status, print_warning, validate_directories
from fim_lsp.common.atomic_write import atomic_path
from fim_lsp.common.errors import UserError
from fim_lsp.datasets.corpus import Corpus
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.prompt.templates import FimOrder
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import FimTransform, FimTransformConfig, TrainingExample, pack_examples


def run(options: Namespace) -> int:
    validate_directories(options.directories)
    if options.output and options.output.exists():
        raise UserError(f"{options.output} already exists and was not modified.")
    settings = load_strict_settings(options.flags)
    config = build_transform_config(options)
    corpus = Corpus.from_directories(options.directories, config.seed)
    base_model = BaseModel.from_settings(settings, print_engine_status, include_weights=False)
    print_engine_status(None)
    print_warning(f"{corpus}\nThe prompt family is {base_model.prompt_builder.family_name}.")
    if base_model.added_token_ids:
        names_by_id = {token_id: name for name, token_id in base_model.tokenizer.special_token_ids.items()}
        added_tokens = ", ".join(f"{names_by_id[token_id]} {token_id}" for token_id in base_model.added_token_ids)
        print_warning(f"{base_model.name} lacks these tokens, so add them to its tokenizer: {added_tokens}")

    examples = FimTransform(base_model, config).transform_files(list(corpus.files))
    rows = ([example] for example in examples) if options.no_packing else pack_examples(examples, config.length)
    show_progress = options.output and sys.stderr.isatty()
    lines = _encode_rows(tqdm(rows, unit="row", mininterval=1, disable=not show_progress), base_model)
    if options.output:
        with atomic_path(options.output) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(lines)
        print_warning(f"Wrote {options.output}.")
    else:
        sys.stdout.buffer.writelines(lines)
    return 0


def build_transform_config(options: Namespace) -> FimTransformConfig:
    orders = tuple(order for order in options.layouts.split(",") if order)
    for order in orders:
        if order not in get_args(FimOrder):
            raise UserError(f"There is no layout {order!r}. There are: {', '.join(get_args(FimOrder))}.")
    return FimTransformConfig(options.fim_rate, options.cuts, orders, options.length, options.seed)


def _encode_rows(rows: Iterable[list[TrainingExample]], base_model: BaseModel) -> Iterator[bytes]:
    """Yield one line of JSON for each row, with the keys `input_ids` and `text`."""
    for row in rows:
        token_ids = [token_id for example in row for token_id in example.token_ids]
        segments = tuple(segment for example in row for segment in example.prompt + example.target)
        # `text` is null if the source spells a special token, because a tokenizer would parse that as the token.
        source_text = "".join(segment for segment in segments if isinstance(segment, str))
        is_ambiguous = any(name in source_text for name in base_model.tokenizer.special_token_ids)
        text = None if is_ambiguous else render_prompt(segments, "")
        yield json.encode({"input_ids": token_ids, "text": text}) + b"\n"
