"""Model runners for any causal LM in transformers. They are slower than the native backends."""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from inspect import signature
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM, DynamicCache
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import logging

from fim_lsp.common.errors import UserError
from fim_lsp.engine.backends.backend_spec import BackendSpec
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import (
    KV_BLOCK_SIZE,
    MAX_DRAFT_TOKEN_COUNT,
    HostKVBlock,
    Logprobs,
    ModelRunner,
    StepInterrupted,
    TokenLogprobs,
    compute_kl_divergence,
    stack_logprobs,
)
from fim_lsp.engine.backends.pytorch.model_runner import build_token_logprobs, compute_argmax
from fim_lsp.models.lora import LoraAdapter
from fim_lsp.models.lora_merge import MergedTensors

# The name of the KV cache or recurrent state in `forward`, which varies with the model and the transformers release.
STATE_ARGUMENT_NAMES = ("cache", "past_key_values", "cache_params", "state")
MAX_STATE_SNAPSHOT_COUNT = 4
# Beyond this many tokens from a snapshot, a full prefill is faster than single-token steps.
MAX_SINGLE_STEP_COUNT = 24
SELF_CHECK_TOKEN_IDS = [7, 20, 33, 46, 59, 72]
SELF_CHECK_MAX_KL = {"float32": 1e-5, "bfloat16": 0.05, "float16": 0.01}


def validate_model_type(model_type: str) -> None:
    if model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UserError(
            f"transformers has no causal model of the type {model_type!r}, and a model's own code is not run"
        )


def create_transformers_runner(
    model_directory: Path, backend: BackendSpec, max_model_len: int, adapter: LoraAdapter | None = None
) -> ModelRunner:
    """Return the fastest runner whose outputs for this model match those of uncached forward passes."""
    model = load_causal_model(model_directory, getattr(torch, backend.dtype))
    if adapter:
        _merge_adapter_in_place(model, adapter)
    _install_interrupt_hooks(model.to(backend.device).eval())
    expected = _run_self_check_steps(RecurrentStateRunner(model, max_model_len, use_cache=False))
    for runner in (KVCacheRunner(model, max_model_len), RecurrentStateRunner(model, max_model_len)):
        with suppress(Exception):  # models raise different errors for a cache of the wrong type
            if compute_kl_divergence(expected, _run_self_check_steps(runner)) <= SELF_CHECK_MAX_KL[backend.dtype]:
                return runner
    return RecurrentStateRunner(model, max_model_len, use_cache=False)


def load_causal_model(model_directory: Path, dtype: torch.dtype) -> Any:
    logging.disable_progress_bar()
    # cuDNN's attention triples a step's time when every step has a different sequence length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        result: Any = AutoModelForCausalLM.from_pretrained(
            model_directory, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (ImportError, ValueError) as error:
        first_line = str(error).partition("\n")[0]
        raise UserError(f"transformers does not load it: {first_line}") from error
    model, loading_info = result
    # transformers would initialize missing weights randomly.
    if loading_info["missing_keys"]:
        raise UserError(f"its files lack {min(loading_info['missing_keys'])}")
    return model


@torch.no_grad()
def _merge_adapter_in_place(model: Any, adapter: LoraAdapter) -> None:
    if adapter.min_vocabulary_size > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(adapter.min_vocabulary_size, mean_resizing=False)
    parameters = dict(model.named_parameters())
    for name, merged_weight in MergedTensors(parameters, adapter).items():
        if merged_weight is not parameters[name]:
            parameters[name].copy_(merged_weight)


def _install_interrupt_hooks(model: Any) -> None:
    """Check `model.interrupt_event` before each layer, because a pass over a whole prompt can take seconds."""
    model.interrupt_event = Event()

    def raise_if_interrupted(*_: object) -> None:
        if model.interrupt_event.is_set():
            model.interrupt_event.clear()
            raise StepInterrupted

    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                layer.register_forward_pre_hook(raise_if_interrupted)


def _run_self_check_steps(runner: ModelRunner) -> Logprobs:
    """Return the outputs of a prefill, a decode step, a rollback, and a step after restoring a KV block."""
    prompt_length = len(SELF_CHECK_TOKEN_IDS)
    outputs = runner.execute_model(ForwardBatch.from_sequence(SELF_CHECK_TOKEN_IDS, 0, 1))
    host_block = runner.save_kv_block(0)
    outputs += runner.execute_model(ForwardBatch.from_sequence([85], prompt_length, 1))
    outputs += runner.execute_model(ForwardBatch.from_sequence([98, 111], prompt_length - 1, 1))
    runner.execute_model(ForwardBatch.from_sequence([124], 0, 1))
    runner.restore_kv_block(0, host_block)
    outputs += runner.execute_model(ForwardBatch.from_sequence([137], prompt_length, 1))
    return stack_logprobs(outputs)


def _extract_segment(batch: ForwardBatch) -> tuple[list[int], int, int]:
    """Return the token ids, the start position and the output count of the only segment in `batch`."""
    output_count = len(batch.logits_indices)
    if not batch.is_contiguous or batch.logits_indices.tolist() != list(range(len(batch) - output_count, len(batch))):
        raise ValueError("max_branch_count is 0, so a batch must be one segment of the sequence")
    return batch.token_ids.tolist(), int(batch.positions[0]), output_count


class _TransformersRunner:
    max_branch_count = 0

    def __init__(self, model: Any, max_model_len: int) -> None:
        self._model = model
        self.max_model_len = max_model_len
        self._forward_parameters = signature(model.forward).parameters

    def interrupt(self) -> None:
        self._model.interrupt_event.set()

    @torch.no_grad()
    def _run_forward(
        self, token_ids: list[int], start_position: int, output_count: int, state: Any = None, *, use_cache: bool = True
    ) -> tuple[list[TokenLogprobs], Any]:
        """Return the outputs and the model's new state. `state` is None at the start of a sequence."""
        device = self._model.device
        positions = torch.arange(start_position, start_position + len(token_ids), device=device)
        logits_count = max(1, output_count)
        optional_arguments = {
            "logits_to_keep": logits_count,
            "position_ids": positions[None],
            "cache_position": positions,
        }
        arguments = {name: value for name, value in optional_arguments.items() if name in self._forward_parameters}
        if state is not None:
            state_name = next(name for name in STATE_ARGUMENT_NAMES if name in self._forward_parameters)
            arguments[state_name] = state
        result = self._model(torch.tensor([token_ids], device=device), **arguments, use_cache=use_cache)
        logprobs = result.logits[0, -logits_count:].log_softmax(1, dtype=torch.float32)
        new_state = next((result[name] for name in STATE_ARGUMENT_NAMES if name in result), None)
        return build_token_logprobs(logprobs, compute_argmax(logprobs))[:output_count], new_state


class KVCacheRunner(_TransformersRunner):
    """For attention-only models. Positions outside a sliding window stay cached, so any prefix can be reused."""

    max_draft_token_count = MAX_DRAFT_TOKEN_COUNT
    max_output_count = MAX_DRAFT_TOKEN_COUNT + 1

    def __init__(self, model: Any, max_model_len: int) -> None:
        super().__init__(model, max_model_len)
        self.prefill_chunk_size = 32 if model.device.type == "cpu" else 512
        self.max_batch_token_count = self.prefill_chunk_size + self.max_output_count
        self._kv_cache: Any = DynamicCache()

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        token_ids, start_position, output_count = _extract_segment(batch)
        self._truncate_kv_cache(start_position)
        outputs, _ = self._run_forward(token_ids, start_position, output_count, self._kv_cache)
        return outputs

    def save_kv_block(self, block_index: int) -> HostKVBlock:
        positions = slice(block_index * KV_BLOCK_SIZE, (block_index + 1) * KV_BLOCK_SIZE)
        tensors = (tensor[:, :, positions] for layer in self._kv_cache.layers for tensor in (layer.keys, layer.values))
        # As bytes, since NumPy has no bfloat16.
        return [tensor.to("cpu", copy=True).contiguous().view(torch.uint8).numpy() for tensor in tensors]

    def restore_kv_block(self, block_index: int, host_block: HostKVBlock) -> None:
        self._truncate_kv_cache(block_index * KV_BLOCK_SIZE)
        for layer, key_bytes, value_bytes in zip(self._kv_cache.layers, host_block[::2], host_block[1::2], strict=True):
            keys = torch.from_numpy(key_bytes).view(layer.keys.dtype).to(layer.keys.device)
            values = torch.from_numpy(value_bytes).view(layer.keys.dtype).to(layer.keys.device)
            layer.update(keys, values)

    def _truncate_kv_cache(self, length: int) -> None:
        for layer in self._kv_cache.layers:
            layer.keys = layer.keys[:, :, :length]
            layer.values = layer.values[:, :, :length]


class _StateSnapshot(NamedTuple):
    """A recurrent state, and the tokens that produced it."""

    token_ids: list[int]
    state: Any


_EMPTY_SNAPSHOT = _StateSnapshot([], None)


class RecurrentStateRunner(_TransformersRunner):
    """For recurrent layers, whose state cannot be rolled back. It resumes from a snapshot, or prefills again."""

    max_draft_token_count = 0
    max_output_count = 1

    def __init__(self, model: Any, max_model_len: int, *, use_cache: bool = True) -> None:
        """With `use_cache` false, every step recomputes the whole sequence."""
        super().__init__(model, max_model_len)
        self.prefill_chunk_size = max_model_len
        self.max_batch_token_count = max_model_len
        self._use_cache = use_cache
        self._token_ids: list[int] = []
        self._latest = _EMPTY_SNAPSHOT
        # Taken at the ends of prompts, which the next keystroke is likely to extend.
        self._snapshots: deque[_StateSnapshot] = deque(maxlen=MAX_STATE_SNAPSHOT_COUNT)

    def execute_model(self, batch: ForwardBatch) -> list[TokenLogprobs]:
        token_ids, start_position, output_count = _extract_segment(batch)
        sequence = self._token_ids[:start_position] + token_ids
        self._token_ids = sequence
        if not self._use_cache or len(sequence) == 1:
            outputs, _ = self._run_forward(sequence, 0, output_count, use_cache=False)
            return outputs
        prefix = sequence[:-1]
        state = self._latest.state
        if self._latest.token_ids != prefix:
            state = self._compute_state(prefix)
            self._snapshots.appendleft(_StateSnapshot(prefix, deepcopy(state)))
        # The step mutates `state`, so an interrupt must not leave it marked as valid.
        self._latest = _EMPTY_SNAPSHOT
        outputs, state = self._run_forward(sequence[-1:], len(prefix), 1, state)
        self._latest = _StateSnapshot(sequence, state)
        return outputs[:output_count]

    def save_kv_block(self, block_index: int) -> HostKVBlock:
        return [np.array(self._token_ids[block_index * KV_BLOCK_SIZE : (block_index + 1) * KV_BLOCK_SIZE])]

    def restore_kv_block(self, block_index: int, host_block: HostKVBlock) -> None:
        self._token_ids = self._token_ids[: block_index * KV_BLOCK_SIZE] + host_block[0].tolist()

    def _compute_state(self, token_ids: list[int]) -> Any:
        prefix_snapshots = [
            snapshot
            for snapshot in (self._latest, *self._snapshots)
            if snapshot.token_ids == token_ids[: len(snapshot.token_ids)]
        ]
        longest = max(prefix_snapshots, key=lambda snapshot: len(snapshot.token_ids), default=_EMPTY_SNAPSHOT)
        cached_count = len(longest.token_ids)
        if not cached_count or len(token_ids) - cached_count > MAX_SINGLE_STEP_COUNT:
            _, state = self._run_forward(token_ids, 0, 0)
            return state
        state = deepcopy(longest.state)
        # Many recurrent layers accept several tokens per call only at the start of a sequence.
        for position in range(cached_count, len(token_ids)):
            _, state = self._run_forward([token_ids[position]], position, 0, state)
        return state
