"""Cross-entropy loss on held-out files."""

from dataclasses import replace
from itertools import islice

from fim_lsp.common.errors import UserError
from fim_lsp.prompt.templates import FimOrder
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import FimTransform, FimTransformConfig
from fim_lsp.training.lora import LoraTrainer

# For each document: the summed loss in nats, and the number of scored tokens.
Losses = list[tuple[float, int]]


def compute_infill_losses(
    trainer: LoraTrainer,
    base_model: BaseModel,
    config: FimTransformConfig,
    paths: list[str],
    document_count: int,
    layouts: tuple[FimOrder, ...] = (),
) -> Losses:
    """Score the middle and the end token of up to `document_count` infill examples from `paths`."""
    examples = FimTransform(base_model, replace(config, rate=1, layouts=layouts)).transform_files(paths)
    infill_examples = (example for example in examples if example.is_infill)
    return [
        (trainer.compute_loss(example, example.middle_token_count), example.middle_token_count)
        for example in islice(infill_examples, document_count)
    ]


def compute_left_to_right_losses(
    trainer: LoraTrainer, base_model: BaseModel, config: FimTransformConfig, paths: list[str], document_count: int
) -> Losses:
    """Score every token but the first of up to `document_count` untransformed documents from `paths`."""
    examples = FimTransform(base_model, replace(config, rate=0)).transform_files(paths)
    losses = []
    for example in islice(examples, document_count):
        scored_token_count = len(example.token_ids) - 1
        losses.append((trainer.compute_loss(example, scored_token_count), scored_token_count))
    return losses


def compute_mean_loss(losses: Losses) -> float:
    """Return the loss in nats per token."""
    if not losses:
        raise UserError("The held-out files are missing or empty.")
    return sum(nats for nats, _ in losses) / sum(token_count for _, token_count in losses)
