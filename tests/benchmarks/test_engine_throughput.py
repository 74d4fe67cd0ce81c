import math
import subprocess
import sys
import time

import pytest
import torch

from fim_lsp.benchmarks import engine_throughput
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import BACKENDS_BY_NAME, CPU_FLOAT32, GPU_INT4
from fim_lsp.engine.backends.registry import create_model_runner
from fim_lsp.engine.backends.self_check import SELF_CHECK_MODEL_CONFIG

CUDA_BACKENDS = [
    pytest.param(backend, marks=pytest.mark.gpu, id=name)
    for name, backend in BACKENDS_BY_NAME.items()
    if backend.device == "cuda"
]


@pytest.mark.parametrize("backend", [CPU_FLOAT32, *CUDA_BACKENDS])
@torch.inference_mode()
def test_engine_benchmark_reports_the_time_of_the_tokens_it_executes(monkeypatch, backend):
    # Each executed token advances the clock by so much that the real step time is negligible.
    seconds_per_token = 1000
    executed_token_count = 0
    read_real_clock = time.perf_counter

    def create_counting_runner(*arguments, **keywords):
        runner = create_model_runner(*arguments, **keywords)
        execute_model = runner.execute_model

        def execute_and_count(batch):
            nonlocal executed_token_count
            executed_token_count += len(batch)
            return execute_model(batch)

        runner.execute_model = execute_and_count
        return runner

    monkeypatch.setattr(registry, "create_model_runner", create_counting_runner)
    monkeypatch.setattr(time, "perf_counter", lambda: read_real_clock() + seconds_per_token * executed_token_count)
    metrics = engine_throughput.measure_throughput(SELF_CHECK_MODEL_CONFIG, backend, context_length=200)
    expected = {
        "prefill, tokens/s": 1 / seconds_per_token,
        "step of 1 token, ms": 1000 * seconds_per_token,
        "step of 8 tokens, ms": 8 * 1000 * seconds_per_token,
        "step of 16 tokens, ms": 16 * 1000 * seconds_per_token,
        "step of 4 branches, ms": 4 * 1000 * seconds_per_token,
        "decode without drafts, tokens/s": 1 / seconds_per_token,
        # A step of two prompt tokens yields the first token, and 11 decode steps yield the rest.
        "completion of 12 tokens, ms": 13 * 1000 * seconds_per_token,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert all(math.isfinite(value) for value in metrics.values())


def test_engine_benchmark_imports_without_the_server_dependencies():
    blocked_modules = ["msgspec", "platformdirs", "pygls", "tree_sitter", "numba"]
    script = f"""
import sys
sys.modules |= dict.fromkeys({blocked_modules})
import fim_lsp.benchmarks.engine_throughput"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_backend_option_benchmarks_the_named_backend(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["engine_throughput", "--backend", "cpu-float32", "--context", "7"])
    monkeypatch.setattr(engine_throughput, "measure_throughput", lambda _, backend, length: {backend.dtype: length})
    engine_throughput.main()
    assert capsys.readouterr().out.splitlines()[-1].split() == ["float32", "7.00"]


def test_backend_option_does_not_fall_back_after_a_failed_self_check(monkeypatch, capsys):
    def reject_int4(backend):
        assert backend == GPU_INT4
        raise RuntimeError("its results differ from float32")

    monkeypatch.setattr(sys, "argv", ["engine_throughput", "--backend", "cuda-int4"])
    monkeypatch.setattr(registry, "validate_backend", reject_int4)
    with pytest.raises(SystemExit, match="1"):
        engine_throughput.main()
    assert capsys.readouterr().err == "Cannot benchmark cuda-int4: its results differ from float32\n"
