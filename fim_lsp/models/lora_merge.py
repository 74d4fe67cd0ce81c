"""Merges a LoRA adapter into a model's weights without peft, so that serving an adapter needs no training extra."""

from collections.abc import Iterator, Mapping

import torch
from safetensors.torch import load_file
from torch import Tensor

from fim_lsp.common.errors import UserError
from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.lora import ADAPTER_WEIGHTS_FILE, LoraAdapter

PEFT_NAME_PREFIX = "base_model.model."
LORA_A_SUFFIX = "lora_A.weight"
LORA_B_SUFFIX = "lora_B.weight"
TOKEN_ROWS_SUFFIX = "token_adapter.trainable_tokens_delta"
EMBEDDING_MODULE = "model.embed_tokens"
LM_HEAD_MODULE = "lm_head"


def merge_adapter(checkpoint: Checkpoint, adapter: LoraAdapter | None) -> Checkpoint:
    if adapter is None:
        return checkpoint
    return Checkpoint(checkpoint.config, MergedTensors(checkpoint.tensors, adapter))


class MergedTensors(Mapping[str, Tensor]):
    """`base_tensors` with `adapter` merged in on access."""

    def __init__(self, base_tensors: Mapping[str, Tensor], adapter: LoraAdapter) -> None:
        self._base_tensors = base_tensors
        self._adapter = adapter
        self._adapter_tensors = {
            name.removeprefix(PEFT_NAME_PREFIX): tensor
            for name, tensor in load_file(adapter.directory / ADAPTER_WEIGHTS_FILE).items()
        }
        mergeable_names = {
            f"{name.removesuffix('.weight')}.{suffix}"
            for name in base_tensors
            for suffix in (LORA_A_SUFFIX, LORA_B_SUFFIX, TOKEN_ROWS_SUFFIX)
        }
        if unexpected_names := self._adapter_tensors.keys() - mergeable_names:
            raise UserError(f"it has no module for {min(unexpected_names)} of the adapter {adapter.directory}")

    def __getitem__(self, name: str) -> Tensor:
        weight = self._base_tensors[name]
        module_name = name.removesuffix(".weight")
        config = self._adapter.config
        if f"{module_name}.{LORA_A_SUFFIX}" in self._adapter_tensors:
            lora_a = self._adapter_tensors[f"{module_name}.{LORA_A_SUFFIX}"].float()
            lora_b = self._adapter_tensors[f"{module_name}.{LORA_B_SUFFIX}"].float()
            delta = lora_b @ lora_a
            if config.fan_in_fan_out:
                delta = delta.T
            if delta.shape != weight.shape:
                raise UserError(
                    f"its {name} has shape {tuple(weight.shape)}, "
                    f"but the adapter {self._adapter.directory} needs {tuple(delta.shape)}"
                )
            return weight.float() + config.lora_alpha / config.r * delta
        token_ids_by_module = config.trainable_token_indices or {}
        # Some checkpoints store a tied LM head as a second copy of the embedding.
        if module_name == LM_HEAD_MODULE and LM_HEAD_MODULE not in token_ids_by_module:
            module_name = EMBEDDING_MODULE
        if module_name in token_ids_by_module:
            missing_row_count = max(0, self._adapter.min_vocabulary_size - len(weight))
            weight = torch.cat([weight, weight.new_zeros(missing_row_count, weight.shape[1])])
            token_rows = self._adapter_tensors[f"{module_name}.{TOKEN_ROWS_SUFFIX}"]
            weight[token_ids_by_module[module_name]] = token_rows.to(weight.dtype)
        return weight

    def __iter__(self) -> Iterator[str]:
        return iter(self._base_tensors)

    def __len__(self) -> int:
        return len(self._base_tensors)
