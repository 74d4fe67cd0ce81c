"""The numerical check against float32 that a backend must pass before it is used."""

from collections.abc import Callable

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, GPU_INT4, BackendSpec
from fim_lsp.engine.backends.forward_batch import BRANCH_SLOT_COUNT, Branch, ForwardBatch, Segment
from fim_lsp.engine.backends.interface import Logprobs, ModelRunner, compute_kl_divergence, stack_logprobs
from fim_lsp.models.checkpoint import Checkpoint

SELF_CHECK_MODEL_CONFIG = {
    "model_type": "qwen2",
    "num_hidden_layers": 1,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 256,
}
CHECK_MAX_KL = 0.005
CHECK_MAX_INT4_KL = 0.05
CHECK_MAX_MODEL_LEN = 64


def run_self_check(backend: BackendSpec, create_runner: Callable[[Checkpoint, BackendSpec, int], ModelRunner]) -> None:
    """Raise RuntimeError, with the reason, if `backend` must not be used on this machine."""
    try:
        checkpoint = Checkpoint.create_random(SELF_CHECK_MODEL_CONFIG)
        expected = _compute_check_logprobs(create_runner(checkpoint, CPU_FLOAT32, CHECK_MAX_MODEL_LEN))
        actual = _compute_check_logprobs(create_runner(checkpoint, backend, CHECK_MAX_MODEL_LEN))
    except Exception as error:  # backends raise different errors for an operator or a dtype that they lack
        raise RuntimeError(str(error).partition("\n")[0]) from error
    divergence = compute_kl_divergence(expected, actual)
    max_kl = CHECK_MAX_INT4_KL if backend == GPU_INT4 else CHECK_MAX_KL
    if not divergence <= max_kl:  # also true for NaN
        raise RuntimeError(f"its results differ from float32 (KL {divergence:.3f}, limit {max_kl})")


def _compute_check_logprobs(runner: ModelRunner) -> Logprobs:
    """Return the log-probabilities of a prefill, a step with draft tokens, a single-token step, and two branches."""
    outputs = []
    for start, end in [(0, 16), (16, 19), (19, 20)]:
        outputs += runner.execute_model(ForwardBatch.from_sequence(range(start, end), start, end - start))
    branches = [
        Segment([20, 21], 20, 2, Branch(20, CHECK_MAX_MODEL_LEN)),
        Segment([22, 23], 4, 2, Branch(4, CHECK_MAX_MODEL_LEN + BRANCH_SLOT_COUNT)),
    ]
    outputs += runner.execute_model(ForwardBatch.from_segments(branches))
    return stack_logprobs(outputs)
