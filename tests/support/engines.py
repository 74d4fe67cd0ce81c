"""Lists daemon processes, and runs a model runner on more tokens than fit in one forward pass."""

import psutil

from fim_lsp.engine.backends.forward_batch import ForwardBatch
from fim_lsp.engine.backends.interface import stack_logprobs
from fim_lsp.engine.daemon.address import list_running_daemons


def list_engine_processes():
    return [psutil.Process(info.pid) for info in list_running_daemons()]


def compute_logprobs(model_runner, tokens, start=0, chunk_size=32):
    """Return the logprobs after each of `tokens`, the first of which is at position `start`."""
    predictions = []
    for offset in range(0, len(tokens), chunk_size):
        chunk = tokens[offset : offset + chunk_size]
        predictions += model_runner.execute_model(ForwardBatch.from_sequence(chunk, start + offset, len(chunk)))
    return stack_logprobs(predictions)
