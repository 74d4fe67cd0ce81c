"""One training run of a workspace's adapter.

Its checkpoints are kept until the adapter has been validated, so repeating the command resumes the run.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import MsgspecError, Struct, json

from fim_lsp.common.atomic_write import atomic_path, write_atomically
from fim_lsp.common.errors import UserError
from fim_lsp.common.storage import ensure_runtime_directory, get_data_directory
from fim_lsp.config.adapter_assignments import get_adapters_directory
from fim_lsp.models.lora import (
    ADAPTER_FORMAT_VERSION,
    TRAINING_RECORD_FILE,
    TrainingRecord,
    compute_weights_fingerprint,
)
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import FimTransform, FimTransformConfig, pack_examples
from fim_lsp.training.lora import LoraTrainer
from fim_lsp.training.losses import compute_infill_losses, compute_mean_loss
from fim_lsp.training.time_limit import Budget

LOSS_DOCUMENT_COUNT = 24
MANIFEST_FILE_NAME = "start.json"
# Under torchrun or accelerate, the other ranks only train.
IS_MAIN_PROCESS = os.environ.get("RANK", "0") == "0"


class RunManifest(Struct):
    """Written when a run starts. The field names are stored keys."""

    # The name of the adapter that the run produces.
    name: str
    # The paths of the held-out files.
    held_out: list[str]


@dataclass(frozen=True)
class TrainingRun:
    source_path: Path
    workspace: Path
    base_model: BaseModel
    transform_config: FimTransformConfig
    learning_rate: float
    training_paths: list[str]
    held_out_paths: list[str]

    @cached_property
    def directory(self) -> Path:
        """The location of the manifest and the checkpoints. A run resumes only if all of `run_key` is unchanged."""
        run_key = [
            str(self.source_path),
            compute_weights_fingerprint(self.base_model.directory),
            self.base_model.name,
            self.transform_config,
            self.learning_rate,
        ]
        return get_data_directory() / "training" / _compute_digest(str(self.workspace)) / _compute_digest(run_key)

    @property
    def is_trained(self) -> bool:
        manifest = self._read_manifest()
        return manifest is not None and (get_adapters_directory() / manifest.name).exists()

    def restore_split(self) -> "TrainingRun":
        """Return a copy that holds out the same files as when the run started, even if files were added since."""
        paths = self.training_paths + self.held_out_paths
        manifest = self._read_manifest()
        held_out_paths = [path for path in manifest.held_out if path in paths] if manifest else self.held_out_paths
        if not 0 < len(held_out_paths) < len(paths):
            raise UserError(
                f"The unfinished run has no training or no held-out files left. To restart, delete {self.directory}."
            )
        training_paths = [path for path in paths if path not in held_out_paths]
        return replace(self, training_paths=training_paths, held_out_paths=held_out_paths)

    @contextmanager
    def acquire_lock(self, log_message: Callable[[str], None]) -> Iterator[Path]:
        """Take the workspace's training lock, and yield the adapter's output directory.

        If the block exits normally, all unfinished runs of the workspace are deleted.
        """
        runs_directory = self.directory.parent
        try:
            with FileLock(ensure_runtime_directory() / f"training-{runs_directory.name}.lock", blocking=False):
                manifest = self._read_manifest()
                if manifest is None:
                    if any(runs_directory.glob("*")):
                        log_message("Restarting, because the unfinished run had another path, model or options.")
                    manifest = RunManifest(self._generate_adapter_name(), self.held_out_paths)
                    write_atomically(self.directory / MANIFEST_FILE_NAME, json.encode(manifest))
                yield get_adapters_directory() / manifest.name
                shutil.rmtree(runs_directory, ignore_errors=True)
        except Timeout:
            raise UserError(f"Another `fim-lsp train fim` is running for {self.workspace}.") from None

    def train_adapter(self, budget: Budget, log_message: Callable[[str], None]) -> LoraTrainer:
        """Train from the latest checkpoint, if any. Raise KeyboardInterrupt if a signal stopped the training."""
        transform = FimTransform(self.base_model, self.transform_config)
        trainer = LoraTrainer(self.base_model, self.transform_config.seed)
        budget.restore_progress(self.directory)
        if budget.checkpoint_path:
            elapsed_minutes = budget.elapsed_seconds / 60
            log_message(f"Resuming after {elapsed_minutes:.1f} minutes and {budget.seen_token_count:,} tokens.")
        trainer.train_adapter(
            lambda: pack_examples(transform.iterate_epochs(self.training_paths), self.transform_config.length),
            budget,
            self.learning_rate,
            self.directory,
        )
        if budget.is_interrupted:
            log_message("Interrupted. Run the same command to resume.")
            raise KeyboardInterrupt
        return trainer

    def save_adapter(self, trainer: LoraTrainer, token_count: int, output_directory: Path) -> None:
        """Save the adapter atomically, with a record of the held-out loss without and with it."""
        # A model that had no FIM support needs the adapter at full scale to fill in the middle.
        if not self.base_model.added_token_ids:
            trainer.halve_adapter_scale()
        with trainer.model.disable_adapter():
            loss_before = self._compute_held_out_loss(trainer)
        loss_after = self._compute_held_out_loss(trainer)
        # Negated so that NaN is rejected too.
        if not loss_after < float("inf"):
            raise UserError(
                f"Training diverged to a held-out loss of {loss_after}, so no adapter is saved. Lower --learning-rate."
            )
        record = TrainingRecord(
            ADAPTER_FORMAT_VERSION,
            self.base_model.name,
            compute_weights_fingerprint(self.base_model.directory),
            str(self.workspace),
            loss_before,
            loss_after,
            token_count,
        )
        with atomic_path(output_directory) as temporary_directory:
            trainer.save_adapter(temporary_directory)
            (temporary_directory / TRAINING_RECORD_FILE).write_bytes(json.format(json.encode(record)))

    def _compute_held_out_loss(self, trainer: LoraTrainer) -> float:
        losses = compute_infill_losses(
            trainer, self.base_model, self.transform_config, self.held_out_paths, LOSS_DOCUMENT_COUNT
        )
        return compute_mean_loss(losses)

    def _read_manifest(self) -> RunManifest | None:
        with suppress(OSError, MsgspecError):
            return json.decode((self.directory / MANIFEST_FILE_NAME).read_bytes(), type=RunManifest)
        return None

    def _generate_adapter_name(self) -> str:
        stem = re.sub(r"\W+", "-", self.workspace.name).strip("-") or "adapter"
        return f"{stem}-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


def _compute_digest(value: object) -> str:
    return sha256(json.encode(value)).hexdigest()[:12]
