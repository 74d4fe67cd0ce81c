"""Each architecture through `load_model` on a GPU, compared with transformers in float32 on the CPU."""

import pytest
import torch

from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.backends.interface import compute_kl_divergence, stack_logprobs
from fim_lsp.engine.core.model_loader import load_model
from fim_lsp.engine.core.scheduler import run_to_completion
from fim_lsp.engine.core.sequence import SequenceRunner
from tests.support.models import NATIVE_VARIANTS, TRANSFORMERS_VARIANTS, save_tiny_model, save_tiny_tokenizer

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("variant", [*NATIVE_VARIANTS, *TRANSFORMERS_VARIANTS])
def test_cuda_logprobs_are_close_to_float32_for_any_cache_state(tmp_path, variant):
    save_tiny_tokenizer(tmp_path)
    reference = save_tiny_model(tmp_path, variant)
    model = load_model(build_engine_config(Settings(model=str(tmp_path))), lambda _: None)
    assert model.ready.device == "cuda", model.ready.notes
    prompt, unrelated_prompt = torch.randint(500, (2, 1100)).tolist()
    # A first prompt, an extension, a rollback, an unrelated prompt, and the first prefix again.
    for token_ids in (prompt[:1000], prompt[:1003], prompt[:990] + [7], unrelated_prompt[:70], prompt):
        output = run_to_completion(
            SequenceRunner(model.kv_cache_manager, "client").predict_next_token(token_ids, [1, 2])
        )
        expected = reference(torch.tensor([token_ids])).logits[:, -1].log_softmax(1).detach().numpy()
        assert compute_kl_divergence(expected, stack_logprobs([output])) < 0.005
