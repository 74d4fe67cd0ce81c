"""A Trainer callback that stops at a time or token limit, and saves checkpoints from which a run can resume."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

WARMUP_FRACTION = 0.1
MIN_LEARNING_RATE_FACTOR = 0.05
CHECKPOINT_INTERVAL_SECONDS = 60
# The key of `Budget.elapsed_seconds` in a checkpoint's trainer_state.json.
ELAPSED_SECONDS_KEY = "spent_s"


class Budget(TrainerCallback, ExportableState):
    """The Trainer stores this callback's state under the class name, so renaming it breaks existing checkpoints."""

    def __init__(self, max_seconds: float, max_token_count: int) -> None:
        self._max_seconds = max_seconds
        self._max_token_count = max_token_count
        self.elapsed_seconds = 0.0
        self.seen_token_count = 0
        self.is_interrupted = False
        self.checkpoint_path: str | None = None
        self._is_stop_requested = False

    @property
    def progress(self) -> float:
        """The fraction used of the time limit or of the token limit, whichever is larger."""
        return min(1.0, max(self.elapsed_seconds / self._max_seconds, self.seen_token_count / self._max_token_count))

    def get_learning_rate_factor(self) -> float:
        """Return the fraction of the peak learning rate: linear warmup, then linear decay."""
        warmup_factor = self.progress / WARMUP_FRACTION
        decay_factor = (1 - self.progress) / (1 - WARMUP_FRACTION)
        return max(MIN_LEARNING_RATE_FACTOR, min(warmup_factor, decay_factor))

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {ELAPSED_SECONDS_KEY: self.elapsed_seconds}}

    def restore_progress(self, checkpoint_directory: Path) -> None:
        """Load the latest complete checkpoint's progress, if any. The Trainer writes trainer_state.json last."""
        for checkpoint in sorted(checkpoint_directory.glob("checkpoint-*"), key=_parse_checkpoint_step, reverse=True):
            with suppress(OSError, ValueError):
                state = json.loads((checkpoint / "trainer_state.json").read_bytes())
                self.elapsed_seconds = state["stateful_callbacks"]["Budget"]["attributes"][ELAPSED_SECONDS_KEY]
                self.seen_token_count = state["num_input_tokens_seen"]
                self.checkpoint_path = str(checkpoint)
                break

    @contextmanager
    def defer_interrupts(self) -> Iterator[None]:
        """On SIGINT or SIGTERM, finish the current step and save a checkpoint before stopping."""
        previous_handlers = {
            signal_number: signal.signal(signal_number, self._request_stop)
            for signal_number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._start_time = time.monotonic() - self.elapsed_seconds
        self._last_checkpoint_seconds = self.elapsed_seconds
        self._progress_bar = tqdm(
            total=1,
            initial=self.progress,
            bar_format="Training: {percentage:3.0f}%|{bar}| {elapsed}{postfix}",
            mininterval=2,
            miniters=0,
            disable=not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # All distributed processes must stop and save at the same step, so they use the maximum of each value.
        status = torch.tensor([time.monotonic() - self._start_time, self._is_stop_requested], device=args.device)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(status, torch.distributed.ReduceOp.MAX)
        self.elapsed_seconds = float(status[0])
        self.is_interrupted = bool(status[1])
        self.seen_token_count = state.num_input_tokens_seen
        control.should_training_stop = self.is_interrupted or self.progress == 1
        is_checkpoint_due = self.elapsed_seconds - self._last_checkpoint_seconds > CHECKPOINT_INTERVAL_SECONDS
        if control.should_training_stop or is_checkpoint_due:
            control.should_save = True
            self._last_checkpoint_seconds = self.elapsed_seconds
        self._progress_bar.update(self.progress - self._progress_bar.n)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            postfix = f"{self.seen_token_count:,} tokens, loss {float(logs['loss']):.3f}"
            self._progress_bar.set_postfix_str(postfix, refresh=False)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress_bar.close()

    def _request_stop(self, *_: Any) -> None:
        self._is_stop_requested = True


def _parse_checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
