"""Fine-tunes a T5 model to generate the edit scripts that update documentation."""

import math
import random
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from fim_lsp.common.errors import UserError
from fim_lsp.datasets.documentation_edits import DocumentationExample
from fim_lsp.engine.backends.huggingface.seq2seq import encode_input
from fim_lsp.next_edit.edit_script import format_edit_script
from fim_lsp.next_edit.proposers.seq2seq_rewriter import MAX_SCRIPT_TOKENS, build_rewriter_input
from fim_lsp.training.precision import create_autocast_context

MAX_BATCH_TOKENS = 1024
WARMUP_FRACTION = 0.03
VALIDATION_FRACTION = 0.1
MAX_VALIDATION_EXAMPLES = 120
VALIDATION_CHECK_COUNT = 10
MAX_CHECKS_WITHOUT_IMPROVEMENT = 3
MAX_EPOCHS = 8
IGNORE_INDEX = -100

# The token ids of the input, and of the target edit script.
TokenizedPair = tuple[list[int], list[int]]


@dataclass(frozen=True)
class TrainingResult:
    initial_loss: float
    best_loss: float
    stopped_early: bool


def split_by_file(
    examples: list[DocumentationExample], tokenizer: Any
) -> tuple[list[TokenizedPair], list[TokenizedPair]]:
    """Tokenize `examples`, and return the training pairs and the validation pairs. Overlong examples are dropped."""
    pairs_by_file: dict[str, list[TokenizedPair]] = {}
    for example in examples:
        sentences = example.block.sentence_texts
        input_ids = encode_input(tokenizer, *build_rewriter_input(sentences, [example.case.trigger]))
        target_ids = tokenizer.encode(format_edit_script(example.revision, len(sentences)))
        if input_ids and len(target_ids) <= MAX_SCRIPT_TOKENS:
            pairs_by_file.setdefault(example.case.snapshot.document_id, []).append((input_ids, target_ids))
    if len(pairs_by_file) < 2:
        raise UserError(f"Training requires documented functions in at least 2 files, but found {len(pairs_by_file)}.")
    validation_size = min(MAX_VALIDATION_EXAMPLES, VALIDATION_FRACTION * len(examples))
    training_pairs: list[TokenizedPair] = []
    validation_pairs: list[TokenizedPair] = []
    for file_pairs in random.Random(0).sample(list(pairs_by_file.values()), len(pairs_by_file)):
        if len(validation_pairs) < validation_size:
            validation_pairs += file_pairs
        else:
            training_pairs += file_pairs
    if not training_pairs:
        return validation_pairs[1:], validation_pairs[:1]
    return training_pairs, validation_pairs


def train_seq2seq(
    model: Any,
    training_pairs: list[TokenizedPair],
    validation_pairs: list[TokenizedPair],
    max_seconds: float,
    learning_rate: float,
    log_message: Callable[[str], None],
) -> TrainingResult:
    """Train `model` in place, and restore the checkpoint with the lowest validation loss.

    Training stops after `max_seconds` or MAX_EPOCHS, or early when the validation loss stops improving.
    """
    torch.manual_seed(0)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    # The embeddings are half of the small model's parameters, and edit scripts need no new tokens.
    for embedding in (model.get_input_embeddings(), model.get_output_embeddings()):
        embedding.requires_grad_(False)
    optimizer = torch.optim.AdamW(
        [parameter for parameter in model.parameters() if parameter.requires_grad], fused=True
    )
    batches = [batch for epoch in range(MAX_EPOCHS) for batch in _build_batches(training_pairs, random.Random(epoch))]
    initial_loss = _compute_validation_loss(model, validation_pairs)
    # `initial_loss` is not a candidate: the loss of an already fine-tuned model rises before it falls.
    best_loss = math.inf
    best_state = deepcopy(model.state_dict())
    check_count = 0
    checks_without_improvement = 0
    seen_example_count = 0
    start_time = time.monotonic()
    with tqdm(total=100, unit="%", mininterval=5) as progress_bar:
        for step, batch in enumerate(batches, 1):
            progress = min(1.0, max(step / len(batches), (time.monotonic() - start_time) / max_seconds))
            # Linear warmup, then linear decay to 5% of `learning_rate`.
            optimizer.param_groups[0]["lr"] = learning_rate * min(progress / WARMUP_FRACTION, 1.05 - progress)
            _compute_batch_loss(model.train(), batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            seen_example_count += len(batch)
            progress_bar.update(int(100 * progress) - progress_bar.n)
            if progress * VALIDATION_CHECK_COUNT >= check_count + 1:
                check_count = math.floor(progress * VALIDATION_CHECK_COUNT)
                loss = _compute_validation_loss(model, validation_pairs)
                log_message(f"After {seen_example_count} examples, the validation loss is {loss:.4f}.")
                if loss < best_loss:
                    best_loss = loss
                    best_state = deepcopy(model.state_dict())
                    checks_without_improvement = 0
                else:
                    checks_without_improvement += 1
            if checks_without_improvement == MAX_CHECKS_WITHOUT_IMPROVEMENT or progress == 1:
                break
    model.load_state_dict(best_state)
    stopped_early = checks_without_improvement == MAX_CHECKS_WITHOUT_IMPROVEMENT
    return TrainingResult(initial_loss, best_loss, stopped_early)


def _build_batches(pairs: list[TokenizedPair], rng: random.Random) -> list[list[TokenizedPair]]:
    """Return shuffled batches, bucketed by input length to minimize padding."""
    batches: list[list[TokenizedPair]] = [[]]
    for input_ids, target_ids in sorted(pairs, key=lambda pair: len(pair[0]) * rng.uniform(0.9, 1.1)):
        if batches[-1] and (len(batches[-1]) + 1) * len(input_ids) > MAX_BATCH_TOKENS:
            batches.append([])
        batches[-1].append((input_ids, target_ids))
    return rng.sample(batches, len(batches))


def _pad_token_ids(sequences: list[list[int]]) -> torch.Tensor:
    return pad_sequence(list(map(torch.tensor, sequences)), batch_first=True, padding_value=IGNORE_INDEX)


def _compute_batch_loss(model: Any, batch: list[TokenizedPair]) -> torch.Tensor:
    inputs = _pad_token_ids([input_ids for input_ids, _ in batch]).to(model.device)
    labels = _pad_token_ids([target_ids for _, target_ids in batch]).to(model.device)
    with create_autocast_context(model.device.type):
        return model(inputs.clamp(min=0), attention_mask=inputs != IGNORE_INDEX, labels=labels, use_cache=False).loss


@torch.no_grad()
def _compute_validation_loss(model: Any, pairs: list[TokenizedPair]) -> float:
    """Return the mean loss per target token."""
    model.eval()
    batches = _build_batches(pairs, random.Random(0))
    token_counts = [sum(len(target_ids) for _, target_ids in batch) for batch in batches]
    total_loss = sum(
        float(_compute_batch_loss(model, batch)) * token_count
        for batch, token_count in zip(batches, token_counts, strict=True)
    )
    return total_loss / sum(token_counts)
