"""A float16 overflow after the warm-up, and a load that runs out of memory."""

import errno
import math

import pytest

from fim_lsp.common.errors import UserError
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends import registry
from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32, BackendSpec
from fim_lsp.engine.backends.cpu_int8.weight_store import WeightStore
from fim_lsp.engine.backends.interface import TokenLogprobs
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.scheduler import iterate_outputs
from fim_lsp.engine.protocol import FinishEvent, GenerationRequest


def test_float16_is_not_chosen_again_after_it_overflows_on_a_request(monkeypatch, tiny_model, tmp_path):
    monkeypatch.setattr(registry, "iterate_backends", lambda _: [BackendSpec("cpu", "float16"), CPU_FLOAT32])
    config = build_engine_config(Settings(model=str(tiny_model), cache_folder=str(tmp_path / "cache")))
    request = GenerationRequest(("x = ",), max_tokens=2)
    model = load_model(config, lambda _: None)
    assert model.ready.backend_name == "float16"
    monkeypatch.setattr(model.prefix_cache.model_runner, "execute_model", lambda *_: [TokenLogprobs(0, math.nan, list)])

    with pytest.raises(UserError, match="overflowed in float16.*again without float16"):
        list(iterate_outputs(model.generate("client", request)))
    reloaded_model = load_model(config, lambda _: None)
    assert reloaded_model.ready.backend_name == "float32"
    assert "overflowed" in reloaded_model.ready.notes[0]
    assert isinstance(list(iterate_outputs(reloaded_model.generate("client", request)))[-1], FinishEvent)


@pytest.mark.parametrize(
    "error",
    [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory"), RuntimeError("can't start new thread")],
    ids=repr,
)
def test_load_under_a_memory_limit_reports_out_of_memory(monkeypatch, tiny_model, error):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(WeightStore, "load_model_runner", raise_error)
    with pytest.raises(UserError, match="out of memory.*smaller `model`"):
        load_model(build_engine_config(Settings(model=str(tiny_model), device="cpu")), lambda _: None)
