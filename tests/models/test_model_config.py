import json

import pytest

from fim_lsp.common.errors import UserError
from fim_lsp.models.metadata import ModelMetadata


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, "linear RoPE scaling"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "llama3 RoPE scaling"),
        ({"use_sliding_window": True}, "sliding window"),
        ({"layer_types": ["mamba", "attention"]}, "mamba"),
        ({"partial_rotary_factor": 0.5}, "partial RoPE"),
        ({"model_type": "granitemoehybrid", "layer_types": None}, "mamba"),
        ({"num_local_experts": 8}, "experts"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
    ],
)
def test_model_config_with_an_unsupported_feature_is_rejected(tiny_model, overrides, expected_message):
    config = json.loads((tiny_model / "config.json").read_text())
    with pytest.raises(UserError, match=expected_message):
        ModelMetadata.from_dict(config | overrides).parse_native_config()


@pytest.mark.parametrize(("eos_token_id", "expected"), [(None, ()), (0, (0,)), ([1, 2], (1, 2))])
def test_eos_token_id_may_be_null_an_integer_or_a_list(eos_token_id, expected):
    assert ModelMetadata.from_dict({"model_type": "llama", "eos_token_id": eos_token_id}).eos_token_ids == expected
