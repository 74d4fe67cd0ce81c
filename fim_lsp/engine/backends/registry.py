"""Chooses a backend for this machine and builds its model runner.

Each backend's libraries are imported only when it is used: torch takes a second to import, the GPU backends must not
need Numba, and Triton is installed only on Linux with a GPU.
"""

import gc
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fim_lsp.common.errors import OUT_OF_MEMORY_MESSAGE, UserError, is_out_of_memory
from fim_lsp.engine.backends.backend_spec import (
    CPU_FLOAT32,
    CPU_INT8,
    CUDA_BFLOAT16,
    CUDA_FLOAT16,
    MPS_FLOAT16,
    TRITON_WEIGHT_BITS,
    BackendSpec,
)

if TYPE_CHECKING:
    from fim_lsp.engine.backends.interface import ModelRunner
    from fim_lsp.models.checkpoint import Checkpoint
    from fim_lsp.models.lora import LoraAdapter
    from fim_lsp.models.progress import ProgressCallback

Result = TypeVar("Result")

SMALL_MODEL = "ibm-granite/granite-4.0-350m"
LARGE_MODEL = "Qwen/Qwen2.5-Coder-1.5B"
LARGE_MODEL_MIN_FREE_BYTES = 4.5e9
# NVIDIA, WSL and AMD.
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
WARM_UP_TOKEN_COUNT = 8


def iterate_backends(device: str) -> Iterator[BackendSpec]:
    """Yield the backends to try for the `device` setting, in order of preference."""
    if device in ("cuda", "mps") or (device == "auto" and may_have_gpu()):
        yield from _iterate_gpu_backends(device)
    yield CPU_INT8
    yield CPU_FLOAT32


def select_training_backend(device: str) -> BackendSpec:
    """Return the preferred backend for `device`. Training uses its device and default model, but not its runner."""
    if "LOCAL_RANK" in os.environ and (free_bytes_by_uuid := query_free_gpu_memory()):
        # Otherwise every distributed process would restrict itself to the GPU with the most free memory.
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(free_bytes_by_uuid))
    return next(iterate_backends(device))


def load_on_first_usable_backend(device: str, load: Callable[[BackendSpec, list[str]], Result]) -> Result:
    """Return `load(backend, notes)` for the first backend that can run. `notes` say why earlier ones could not."""
    notes: list[str] = []
    for backend in iterate_backends(device):
        try:
            return load(backend, notes)
        except Exception as error:
            # The remaining CPU backend needs even more memory.
            if backend.device == "cpu" and is_out_of_memory(error):
                raise UserError(OUT_OF_MEMORY_MESSAGE) from error
            # These two mean a failed self-check, an overflow, or a GPU that is out of memory.
            if not isinstance(error, RuntimeError | FloatingPointError):
                raise
            reason = str(error).partition("\n")[0].rstrip(".")
        # After the except block, whose traceback refers to the partly loaded weights.
        gc.collect()
        if backend.device == "cuda":
            sys.modules["torch"].cuda.empty_cache()
        notes.append(f"Not using {backend.dtype} on {backend.device}: {reason}.")
    raise UserError(" ".join(["No device can run the model.", *notes]))


def create_model_runner(
    checkpoint: "Checkpoint", backend: BackendSpec, max_model_len: int, thread_count: int = 1
) -> "ModelRunner":
    """Build a native model runner from weights in memory."""
    if backend == CPU_INT8:
        from fim_lsp.engine.backends.cpu_int8.model_runner import Int8ModelRunner
        from fim_lsp.engine.backends.cpu_int8.packing import pack_checkpoint

        return Int8ModelRunner(checkpoint.config, pack_checkpoint(checkpoint), max_model_len, thread_count)
    if backend in TRITON_WEIGHT_BITS:
        from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher
        from fim_lsp.engine.backends.pytorch.triton_model import TritonModel
        from fim_lsp.engine.backends.pytorch.triton_runner import TritonModelRunner

        launcher = KernelLauncher.create_for_current_gpu()
        return TritonModelRunner(TritonModel(checkpoint, TRITON_WEIGHT_BITS[backend], max_model_len, launcher))
    from fim_lsp.engine.backends.pytorch.model import TorchModel
    from fim_lsp.engine.backends.pytorch.model_runner import create_torch_runner

    return create_torch_runner(TorchModel(checkpoint, backend, max_model_len))


def validate_backend(backend: BackendSpec) -> None:
    """Raise RuntimeError if `backend` fails the self-check."""
    from fim_lsp.engine.backends.self_check import run_self_check

    run_self_check(backend, create_model_runner)


def load_model_runner(
    model_name: str,
    adapter: "LoraAdapter | None",
    backend: BackendSpec,
    *,
    max_model_len: int,
    thread_count: int,
    cache_directory: Path,
    on_progress: "ProgressCallback",
    notes: list[str],
) -> tuple["ModelRunner", BackendSpec]:
    """Download and load the weights of `model_name`, and append warnings for the user to `notes`.

    Also return the backend in use, which is CPU_FLOAT32 if CPU_INT8 does not support the model's architecture.
    """
    from fim_lsp.models.metadata import ModelMetadata
    from fim_lsp.models.model_files import resolve_model_directory
    from fim_lsp.models.progress import LoadingStatus

    # An unusable backend or model is rejected before the weights are downloaded.
    metadata = ModelMetadata.from_directory(resolve_model_directory(model_name, on_progress, include_weights=False))
    unsupported_feature = metadata.find_unsupported_feature()
    if unsupported_feature and backend == CPU_INT8:
        backend = CPU_FLOAT32
    if backend != CPU_INT8:
        import torch

        torch.set_num_threads(thread_count)
        validate_backend(backend)
    if unsupported_feature:
        from fim_lsp.engine.backends.huggingface import model_runner as huggingface

        huggingface.validate_model_type(metadata.model_type)

    model_directory = resolve_model_directory(model_name, on_progress, include_weights=True)
    if adapter:
        adapter.validate_base_model(model_name, model_directory)
    on_progress(LoadingStatus(f"Loading {model_name}"))
    if unsupported_feature:
        model_runner = huggingface.create_transformers_runner(model_directory, backend, max_model_len, adapter)
        notes.append(
            f"{model_name} runs through transformers, which is slower. The fast decoder lacks {unsupported_feature}."
        )
    elif backend == CPU_INT8:
        from fim_lsp.engine.backends.cpu_int8.weight_store import WeightStore

        def prepare_conversion() -> None:
            on_progress(LoadingStatus(f"Converting {model_name} for this CPU, once"))
            # Only now, because the self-check imports torch. Cached weights have their own probe.
            validate_backend(CPU_INT8)

        weight_store = WeightStore(model_directory, cache_directory, adapter)
        model_runner = weight_store.load_model_runner(max_model_len, thread_count, on_convert=prepare_conversion)
        notes += weight_store.notes
    else:
        model_runner = _load_torch_runner(model_directory, adapter, backend, max_model_len)
    return model_runner, backend


def _load_torch_runner(
    model_directory: Path, adapter: "LoraAdapter | None", backend: BackendSpec, max_model_len: int
) -> "ModelRunner":
    from fim_lsp.engine.backends.forward_batch import ForwardBatch
    from fim_lsp.models.checkpoint import Checkpoint
    from fim_lsp.models.lora_merge import merge_adapter

    checkpoint = merge_adapter(Checkpoint.from_directory(model_directory), adapter)
    model_runner = create_model_runner(checkpoint, backend, max_model_len)
    del checkpoint  # Free its tensors before the warm-up.
    # A warm-up pass detects an overflow now, while the next backend can still be tried.
    model_runner.execute_model(ForwardBatch.from_sequence(range(WARM_UP_TOKEN_COUNT), 0, WARM_UP_TOKEN_COUNT))
    return model_runner


def may_have_gpu() -> bool:
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    return is_apple_silicon or bool(shutil.which("nvidia-smi")) or any(Path(name).exists() for name in GPU_DEVICE_FILES)


def select_default_model(backend: BackendSpec) -> str:
    if backend.device != "cuda":
        return SMALL_MODEL
    import torch

    return LARGE_MODEL if torch.cuda.mem_get_info()[0] >= LARGE_MODEL_MIN_FREE_BYTES else SMALL_MODEL


def query_free_gpu_memory() -> dict[str, int]:
    """Return the free bytes by GPU UUID.

    This runs nvidia-smi, because torch would create a CUDA context of about 300 MB on every GPU.
    """
    executable = shutil.which("nvidia-smi")
    if not executable:
        return {}
    command = [executable, "--query-gpu=memory.free,uuid", "--format=csv,noheader,nounits"]
    free_bytes_by_uuid = {}
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        free_mebibytes, _, uuid = line.partition(", ")
        if free_mebibytes.isdigit():
            free_bytes_by_uuid[uuid] = int(free_mebibytes) * 2**20
    return free_bytes_by_uuid


def _iterate_gpu_backends(device: str) -> Iterator[BackendSpec]:
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        free_bytes_by_uuid = query_free_gpu_memory()
        if len(free_bytes_by_uuid) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = max(free_bytes_by_uuid, key=free_bytes_by_uuid.__getitem__)
    import torch

    use_cuda = device != "mps" and torch.cuda.is_available()
    use_mps = device != "cuda" and torch.backends.mps.is_available()
    if device != "auto" and not (use_cuda or use_mps):
        raise UserError(
            f"`device` is {device}, but torch {torch.__version__} finds no such device. "
            "Install a build of torch for it, or set `device` to auto."
        )
    if use_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        yield CUDA_BFLOAT16
    if use_cuda:
        yield CUDA_FLOAT16
    if use_mps:
        yield MPS_FLOAT16
