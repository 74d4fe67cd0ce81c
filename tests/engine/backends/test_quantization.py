import pytest
import torch

from fim_lsp.engine.backends.backend_spec import CPU_FLOAT32
from fim_lsp.engine.backends.interface import compute_kl_divergence
from fim_lsp.engine.backends.pytorch.model import TorchModel
from fim_lsp.engine.backends.pytorch.quantization import quantize_linear
from fim_lsp.engine.backends.pytorch.quantized_weights import QuantizedWeights
from fim_lsp.models.checkpoint import Checkpoint
from tests.support.code_samples import CODE

TOKEN_COUNT = 256
# Of the same model and tokens, quantized to Q4_K_M by llama.cpp build 9222 and dequantized to float32.
LLAMA_CPP_Q4_K_M_KL = 0.201


def quantize_on_cpu(weight, bits):
    return quantize_linear(weight, torch.zeros(len(weight)), bits, torch.bfloat16, "cpu")


@pytest.mark.parametrize(("bits", "max_error"), [(16, 0.003), (8, 0.01), (4, 0.09)])
def test_zero_constant_and_one_sided_rows_survive_quantization(bits, max_error):
    torch.manual_seed(0)
    weight = torch.stack([torch.zeros(256), torch.full((256,), -3.0), torch.rand(256) + 1, torch.randn(256) * 1e4])
    errors = (quantize_on_cpu(weight, bits).dequantize() - weight).norm(dim=1)
    assert (errors <= max_error * weight.norm(dim=1) + 1e-9).all()


def test_four_bits_refuse_a_partial_group():
    with pytest.raises(RuntimeError, match="multiple of 64 columns, not 96"):
        quantize_on_cpu(torch.ones(2, 96), 4)


def load_dequantized_weights(decoder, weights):
    """Make the float32 `decoder` compute with the values that the Triton kernels read."""
    gain_scale = decoder.config.hidden_size**0.5
    decoder._embedding = weights.embedding.dequantize()
    decoder._lm_head = weights.lm_head.dequantize()
    for index, layer in enumerate(weights.layers):
        gate_up = layer.gate_up.dequantize() * layer.mlp_gain * gain_scale
        matrices = [
            layer.qkv.dequantize() * layer.attention_gain * gain_scale,
            layer.attention_output.dequantize(),
            torch.cat([gate_up[::2], gate_up[1::2]]),
            layer.down.dequantize(),
        ]
        decoder._layers[index] = [(matrix, None) for matrix in matrices]


@torch.inference_mode()
def test_quantized_granite_stays_close_to_float32(granite, vocabulary):
    checkpoint = Checkpoint.from_directory(granite)
    decoder = TorchModel(checkpoint, CPU_FLOAT32, TOKEN_COUNT)

    def compute_logprobs():
        texts = [torch.tensor(vocabulary.encode(code)[:TOKEN_COUNT]) for code in CODE]
        states = [decoder.forward(token_ids, torch.arange(len(token_ids)), len(token_ids)) for token_ids in texts]
        return decoder.compute_logprobs(torch.cat(states)).numpy()

    expected = compute_logprobs()
    for bits, max_kl in [(8, 0.01), (4, LLAMA_CPP_Q4_K_M_KL)]:
        load_dequantized_weights(decoder, QuantizedWeights(checkpoint, bits, torch.bfloat16, "cpu"))
        kl = compute_kl_divergence(expected, compute_logprobs())
        print(f"KL with {bits}-bit weights: {kl:.4f}")
        assert 0 < kl <= max_kl
