"""Trains a LoRA adapter with peft and the transformers Trainer."""

import gc
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from torch.utils.data import IterableDataset
from transformers import PrinterCallback, Trainer, TrainingArguments, logging
from transformers.pytorch_utils import Conv1D

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends.huggingface.model_runner import load_causal_model
from fim_lsp.models.model_files import translate_model_errors
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import TrainingExample
from fim_lsp.training.precision import create_autocast_context, has_bfloat16
from fim_lsp.training.time_limit import Budget

LORA_RANK = 16
LORA_ALPHA = 32
# The embeddings of added tokens are untrained and must converge within this run.
ADDED_TOKEN_LEARNING_RATE_FACTOR = 10
# Rows per optimizer step in each process. A CPU uses 1, because its time limit allows few steps.
GPU_GRADIENT_ACCUMULATION_STEPS = 8

# Returns a new iterator over packed rows.
RowFactory = Callable[[], Iterator[list[TrainingExample]]]


class LoraTrainer:
    """The base model with a newly initialized LoRA adapter."""

    def __init__(self, base_model: BaseModel, seed: int) -> None:
        logging.set_verbosity_error()
        torch.manual_seed(seed)
        self._base_model = base_model
        self._seed = seed
        dtype = torch.bfloat16 if base_model.device == "cuda" and has_bfloat16("cuda") else torch.float32
        with translate_model_errors(base_model.name):
            model = load_causal_model(base_model.directory, dtype)
        model.config.use_cache = False
        target_layers = _find_target_layers(model)
        trainable_token_indices = _initialize_added_embeddings(model, list(base_model.added_token_ids))
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=LORA_RANK,
            lora_alpha=LORA_ALPHA,
            target_modules=list(target_layers),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in target_layers.values()),
            trainable_token_indices=trainable_token_indices or None,
        )
        self.model: Any = get_peft_model(model, config)

    def train_adapter(
        self, row_factory: RowFactory, budget: Budget, learning_rate: float, checkpoint_directory: Path
    ) -> None:
        """Train until `budget` stops the run. Resume from `budget.checkpoint_path` if it is set."""
        is_cpu = self._base_model.device == "cpu"
        arguments = TrainingArguments(
            str(checkpoint_directory),
            use_cpu=is_cpu,
            ddp_backend="gloo" if is_cpu and "LOCAL_RANK" in os.environ else None,
            ddp_find_unused_parameters=False,
            # Broadcasting would synchronize every forward pass, but the ranks run different numbers of them: one for
            # each example of a row.
            ddp_broadcast_buffers=False,
            bf16=has_bfloat16(self._base_model.device),
            per_device_train_batch_size=1,
            gradient_accumulation_steps=1 if is_cpu else GPU_GRADIENT_ACCUMULATION_STEPS,
            # `budget` stops the run and requests the checkpoints.
            max_steps=10**9,
            save_strategy="no",
            save_total_limit=1,
            include_num_input_tokens_seen="all",
            logging_steps=10,
            disable_tqdm=True,
            report_to="none",
            seed=self._seed,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            # Rows differ in length, so each process loads its own batches.
            accelerator_config={"dispatch_batches": False},
        )
        optimizer = torch.optim.AdamW(self._build_parameter_groups(learning_rate), betas=(0.9, 0.95), weight_decay=0)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: budget.get_learning_rate_factor())
        trainer = _PackedRowTrainer(
            self.model,
            arguments,
            data_collator=_collate_rows,
            train_dataset=_RowDataset(row_factory),
            callbacks=[budget],
            optimizers=(optimizer, scheduler),
        )
        trainer.remove_callback(PrinterCallback)
        if budget.checkpoint_path and budget.progress == 1:
            self.model.load_adapter(budget.checkpoint_path, "default")
            return
        with budget.defer_interrupts(), _translate_memory_errors(), warnings.catch_warnings():
            # torch 2.13 deprecates this argument, but its replacement does not exist in torch 2.11.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            trainer.train(resume_from_checkpoint=budget.checkpoint_path)

    def halve_adapter_scale(self) -> None:
        """Interpolate the weights halfway toward the base model, to reduce catastrophic forgetting."""
        self.model.peft_config["default"].lora_alpha //= 2
        for layer in self.model.modules():
            if isinstance(layer, LoraLayer):
                layer.scale_layer(0.5)

    @torch.no_grad()
    def compute_loss(self, example: TrainingExample, scored_token_count: int) -> float:
        """Return the loss in nats, summed over the last `scored_token_count` tokens of `example`.

        The first token cannot be predicted, so `scored_token_count` must be less than the length of `example`.
        """
        model = self.model.eval()
        token_ids = torch.tensor(example.token_ids, device=model.device)
        with create_autocast_context(model.device.type):
            output = model(token_ids[None, :-1], use_cache=False, logits_to_keep=scored_token_count)
        logits = output.logits[0, -scored_token_count:]
        labels = token_ids[-scored_token_count:]
        return float(torch.nn.functional.cross_entropy(logits.float(), labels, reduction="sum"))

    def save_adapter(self, output_directory: Path) -> None:
        self.model.peft_config["default"].base_model_name_or_path = self._base_model.name
        with _translate_write_errors(output_directory):
            self.model.save_pretrained(output_directory, save_embedding_layers=False)
        if self._base_model.extended_tokenizer_json:
            (output_directory / "tokenizer.json").write_text(self._base_model.extended_tokenizer_json, "utf-8")

    def _build_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        lora_parameters = []
        embedding_parameters = []
        for name, parameter in self.model.named_parameters():
            if not parameter.requires_grad:
                continue
            if "trainable_tokens" in name:
                embedding_parameters.append(parameter)
            else:
                lora_parameters.append(parameter)
        return [
            {"params": lora_parameters, "lr": learning_rate},
            {"params": embedding_parameters, "lr": ADDED_TOKEN_LEARNING_RATE_FACTOR * learning_rate},
        ]


def free_memory() -> None:
    """Destroy the distributed process group, if any, and release cached GPU memory."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    gc.collect()
    torch.cuda.empty_cache()


class _PackedRowTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Run one forward pass for each example of the row.

        In a single pass, recurrent layers and the attention masks of some transformers releases would leak each
        example into the next.
        """
        compute_example_loss = super().compute_loss
        examples = inputs["input_ids"].split(inputs["lengths"].tolist(), 1)
        return sum(
            compute_example_loss(model, {"input_ids": token_ids, "labels": token_ids}, *args, **kwargs)
            for token_ids in examples
        )

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Pass `save_embedding_layers`. By default, peft queries the Hub to detect resized embeddings."""
        cast(Any, self.model).save_pretrained(output_dir, save_embedding_layers=False)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with _translate_write_errors(Path(self.args.output_dir or "")):
            super()._save_checkpoint(*args, **kwargs)


class _RowDataset(IterableDataset[list[TrainingExample]]):
    def __init__(self, row_factory: RowFactory) -> None:
        self._row_factory = row_factory

    def __iter__(self) -> Iterator[list[TrainingExample]]:
        return self._row_factory()


def _collate_rows(rows: list[list[TrainingExample]]) -> dict[str, torch.Tensor]:
    """Concatenate the examples of a batch, which has exactly one row."""
    (row,) = rows
    token_ids = torch.tensor([[token_id for example in row for token_id in example.token_ids]])
    lengths = torch.tensor([len(example.token_ids) for example in row])
    # The Trainer counts "labels" to weight all tokens of a step equally.
    return {"input_ids": token_ids, "labels": token_ids, "lengths": lengths}


def _find_target_layers(model: Any) -> dict[str, Any]:
    """Return the linear layers to adapt, by name.

    In a Mamba block only `in_proj` is adapted, because its kernels read the other weights directly and bypass LoRA.
    """
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer is not model.get_output_embeddings()
        and not re.search(r"\.(mamba|mixer)\.(?!in_proj)", name)
    }


@torch.no_grad()
def _initialize_added_embeddings(model: Any, token_ids: list[int]) -> dict[str, list[int]]:
    """Set the embeddings of `token_ids` to the mean of the pretrained embeddings, resizing the tables if necessary.

    Return `token_ids` by embedding module name, as peft's `trainable_token_indices` expects.
    """
    if not token_ids:
        return {}
    embedding_count = model.get_input_embeddings().num_embeddings
    pretrained_count = min(embedding_count, min(token_ids))
    if max(token_ids) >= embedding_count:
        model.resize_token_embeddings(max(token_ids) + 1, mean_resizing=False)
    # Keyed by weight identity, so that tied embeddings are listed once.
    tables = {id(table.weight): table for table in (model.get_output_embeddings(), model.get_input_embeddings())}
    for table in tables.values():
        table.weight[token_ids] = table.weight[:pretrained_count].mean(0)
    return {name: token_ids for name, layer in model.named_modules() if layer in tables.values()}


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:  # torch.save raises RuntimeError.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"Cannot write in {directory}: {reason}. Is the disk full? No adapter was changed.") from error


@contextmanager
def _translate_memory_errors() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise UserError("There is not enough memory to train. Lower --length, or run `fim-lsp stop`.") from error
