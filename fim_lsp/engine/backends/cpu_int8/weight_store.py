"""Caches converted weights on disk, so that a later start only maps files and does not import torch."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from fim_lsp.common.atomic_write import atomic_path, write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import ensure_runtime_directory
from fim_lsp.engine.backends.cpu_int8.array_names import EMBEDDING_ARRAY, PROBE_ARRAY, STAMP_ARRAY
from fim_lsp.engine.backends.cpu_int8.checksums import compute_checksums
from fim_lsp.engine.backends.cpu_int8.cpu_features import IS_CPU_SUPPORTED, PANEL_WIDTH, WEIGHT_ZERO_POINT
from fim_lsp.engine.backends.cpu_int8.model_runner import Int8ModelRunner
from fim_lsp.engine.backends.cpu_int8.tensors import Array
from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.models.lora import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, LoraAdapter
from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.shards import get_converted_name_prefix, list_weight_files

# Increment this when the output of `pack_checkpoint` changes. Older copies are then converted again.
FORMAT_VERSION = 1
CHECKSUMS_FILE = "checksums.json"
PROBE_TOKEN_IDS = [1, 2, 3]
PROBE_TOLERANCE = 0.5


class WeightStore:
    def __init__(self, model_directory: Path, cache_directory: Path, adapter: LoraAdapter | None = None) -> None:
        self._model_directory = model_directory
        self._adapter = adapter
        self._config = ModelMetadata.from_directory(model_directory).parse_native_config()
        name_prefix = get_converted_name_prefix(adapter.directory if adapter else model_directory)
        # Machines with different instruction sets may share a home directory.
        self._directory = cache_directory / "weights" / f"{name_prefix}-{PANEL_WIDTH}-{WEIGHT_ZERO_POINT}"
        source_paths = [model_directory / "config.json", *list_weight_files(model_directory)]
        if adapter:
            source_paths += [adapter.directory / ADAPTER_CONFIG_FILE, adapter.directory / ADAPTER_WEIGHTS_FILE]
        self._source_signature = [FORMAT_VERSION]
        for path in source_paths:
            stat = path.stat()
            self._source_signature += [stat.st_size, stat.st_mtime_ns]
        self._is_damaged = False
        self.notes: list[str] = []

    def load_model_runner(
        self, max_model_len: int, thread_count: int, on_convert: Callable[[], None]
    ) -> Int8ModelRunner:
        """Load the cached weights. If they are unusable, call `on_convert` and convert the checkpoint."""
        if not IS_CPU_SUPPORTED:
            raise RuntimeError("this CPU lacks the F16C instructions")
        if runner := self._load_cached(max_model_len, thread_count):
            return runner
        if self._is_damaged:
            self.notes.append(
                f"The converted weights in {self._directory} were damaged, and have been converted again."
            )
        on_convert()
        arrays = self._convert_checkpoint()
        try:
            self._write_arrays(arrays)
        except (OSError, UserError) as error:
            reason = str(error).rstrip(".")
            self.notes.append(f"Each start will be slow, because the converted weights cannot be cached: {reason}.")
        if runner := self._load_cached(max_model_len, thread_count):
            return runner
        return Int8ModelRunner(self._config, arrays, max_model_len, thread_count)

    def _load_cached(self, max_model_len: int, thread_count: int) -> Int8ModelRunner | None:
        """Return None if the cached copy is missing, stale or damaged."""
        with suppress(OSError, ValueError, EOFError, KeyError, FloatingPointError):
            if not self._verify_checksums():
                self._is_damaged = True
                return None
            arrays = {path.stem: np.load(path, mmap_mode="r") for path in self._directory.glob("*.npy")}
            stamp = arrays.pop(STAMP_ARRAY)
            expected_logprobs = arrays.pop(PROBE_ARRAY)
            # The kernels check no bounds, so the shapes must equal those that were written.
            if np.array_equal(stamp, self._compute_stamp(arrays)):
                runner = Int8ModelRunner(self._config, arrays, max_model_len, thread_count)
                if np.allclose(_run_probe(runner), expected_logprobs, rtol=0, atol=PROBE_TOLERANCE):
                    return runner
        return None

    def _verify_checksums(self) -> bool:
        checksums = compute_checksums(self._directory)
        checksums_path = self._directory / CHECKSUMS_FILE
        if checksums_path.exists():
            return json.loads(checksums_path.read_bytes()) == checksums
        # Older releases wrote no checksums. The probe covers every array but the embedding, so look for zeroed rows.
        embedding = np.load(self._directory / f"{EMBEDDING_ARRAY}.npy", mmap_mode="r")
        if not embedding.any(axis=1).all():
            return False
        with suppress(UserError):  # a read-only cache
            write_atomically(checksums_path, json.dumps(checksums).encode())
        return True

    def _compute_stamp(self, arrays: dict[str, Array]) -> Array:
        """Return the format version, the source files' sizes and modification times, and the shapes of `arrays`."""
        return np.array(self._source_signature + [size for name in sorted(arrays) for size in arrays[name].shape])

    def _convert_checkpoint(self) -> dict[str, Array]:
        # Imported here, because they import torch.
        from fim_lsp.engine.backends.cpu_int8.packing import pack_checkpoint
        from fim_lsp.models.checkpoint import Checkpoint
        from fim_lsp.models.lora_merge import merge_adapter

        arrays = pack_checkpoint(merge_adapter(Checkpoint.from_directory(self._model_directory), self._adapter))
        runner = Int8ModelRunner(self._config, arrays, max_model_len=len(PROBE_TOKEN_IDS), thread_count=1)
        return arrays | {STAMP_ARRAY: self._compute_stamp(arrays), PROBE_ARRAY: _run_probe(runner)}

    def _write_arrays(self, arrays: dict[str, Array]) -> None:
        for directory in (self._directory.parents[1], self._directory.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            FileLock(ensure_runtime_directory() / f"weights-{self._directory.name}.lock"),
            atomic_path(self._directory, temporary_directory=self._directory.with_suffix(".new")) as new_directory,
        ):
            new_directory.mkdir(mode=0o700)
            for name, array in arrays.items():
                np.save(new_directory / f"{name}.npy", array)
            (new_directory / CHECKSUMS_FILE).write_text(json.dumps(compute_checksums(new_directory)))
            shutil.rmtree(self._directory, ignore_errors=True)


def _run_probe(runner: Int8ModelRunner) -> Array:
    """Return the log-probabilities after PROBE_TOKEN_IDS, which depend on every weight matrix."""
    batch = ForwardBatch.from_sequence(PROBE_TOKEN_IDS, start_position=0, output_count=1)
    return runner.execute_model(batch)[0].logprobs
