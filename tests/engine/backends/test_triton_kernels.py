"""Each Triton kernel against torch: in Triton's interpreter, and on a GPU under `make gpu`."""

import pytest
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from fim_lsp.engine.backends.pytorch.quantization import quantize_linear
from fim_lsp.engine.backends.pytorch.triton_kernels.attention import AttentionTile, compute_attention
from fim_lsp.engine.backends.pytorch.triton_kernels.matmul import MatmulTile
from fim_lsp.engine.backends.pytorch.triton_kernels.normalization import add_and_normalize
from fim_lsp.engine.backends.pytorch.triton_kernels.output_layer import compute_logits
from fim_lsp.engine.backends.pytorch.triton_kernels.projections import (
    project_partial_sums,
    project_qkv,
    project_swiglu,
)

TILE = MatmulTile(token_count=16, row_count=64, column_count=64, split_count=1, warp_count=4, stage_count=2)


def assert_close(actual, expected):
    """Within 1% of the norm, which is twice the rounding error of bfloat16."""
    assert actual.shape == expected.shape
    assert (actual.float() - expected).norm() < 0.01 * expected.norm()


def create_linear(target, output_size, input_size, bits=8):
    weight = torch.randn(output_size, input_size) / input_size**0.5
    return quantize_linear(weight, torch.randn(output_size), bits, target.dtype, target.device)


def create_random(target, *shape):
    return torch.randn(shape).to(target.device, target.dtype)


def create_indices(target, values):
    return torch.tensor(values, dtype=torch.int32, device=target.device)


def apply_linear(inputs, linear):
    return inputs.float() @ linear.dequantize().T + linear.bias


@pytest.mark.parametrize("bits", [16, 8, 4])
@pytest.mark.parametrize(
    ("token_count", "output_size", "input_size", "split_count"), [(1, 128, 256, 2), (19, 100, 320, 1), (5, 72, 448, 3)]
)
def test_partial_sums_add_up_to_the_projection(triton_target, bits, token_count, output_size, input_size, split_count):
    linear = create_linear(triton_target, output_size, input_size, bits)
    inputs = create_random(triton_target, token_count, input_size)
    tile = TILE._replace(split_count=split_count, prefetch=True)
    partial_sums = project_partial_sums(triton_target.launcher, inputs, linear, tile)
    assert_close(partial_sums.sum(0), apply_linear(inputs, linear))


def test_swiglu_multiplies_alternating_gate_and_up_rows(triton_target):
    linear = create_linear(triton_target, 200, 128)
    inputs = create_random(triton_target, 19, 128)
    gate_up = apply_linear(inputs, linear)
    outputs = project_swiglu(triton_target.launcher, inputs, linear, TILE)
    assert_close(outputs, silu(gate_up[:, ::2]) * gate_up[:, 1::2])


def test_qkv_projection_rotates_by_position_and_writes_only_the_mapped_slots(triton_target):
    linear = create_linear(triton_target, (3 + 1 + 1) * 32, 128)
    inputs = create_random(triton_target, 4, 128)
    positions = create_indices(triton_target, [5, 6, 6, 0])
    slot_mapping = create_indices(triton_target, [5, 6, 9, -1])
    rotations = torch.polar(torch.ones(12, 16), torch.randn(12, 16)).to(triton_target.device)
    kv_cache = create_random(triton_target, 2, 12, 32)
    expected_cache = kv_cache.float()
    expected = apply_linear(inputs, linear).view(4, 5, 32)
    torch.view_as_complex(expected[:, :4].unflatten(2, (-1, 2))).mul_(rotations[positions, None])
    expected_cache[:, [5, 6, 9]] = expected[:3, 3:].transpose(0, 1)

    cos_sin = torch.view_as_real(rotations)
    queries = project_qkv(triton_target.launcher, inputs, linear, TILE, positions, slot_mapping, cos_sin, kv_cache)

    assert_close(queries, expected[:, :3])
    assert_close(kv_cache, expected_cache)


@pytest.mark.parametrize("split_count", [1, 8])
def test_attention_sees_the_prefix_and_its_own_branch(triton_target, split_count):
    queries = create_random(triton_target, 7, 6, 32)
    kv_cache = create_random(triton_target, 4, 150, 32)
    prefix_lengths, branch_starts, slot_mapping = zip(
        (0, 0, 0),
        (63, 63, 63),
        (64, 64, 64),
        (149, 149, 149),
        (20, 100, 102),
        (33, 120, 130),
        (0, 140, 149),
        strict=True,
    )
    mask = torch.arange(150) < torch.tensor(prefix_lengths)[:, None]
    for token_mask, branch_start, slot in zip(mask, branch_starts, slot_mapping, strict=True):
        token_mask[branch_start : slot + 1] = True
    keys, values = kv_cache.float().chunk(2)
    expected = scaled_dot_product_attention(
        queries.float().transpose(0, 1), keys, values, mask.to(queries.device), scale=0.2, enable_gqa=True
    )

    outputs = compute_attention(
        triton_target.launcher,
        queries,
        kv_cache,
        create_indices(triton_target, slot_mapping),
        create_indices(triton_target, prefix_lengths),
        create_indices(triton_target, branch_starts),
        0.2,
        AttentionTile(row_count=16, slot_count=32, split_count=split_count, warp_count=4, stage_count=2),
    )

    for output, expected_output in zip(outputs, expected.transpose(0, 1).flatten(1), strict=True):
        assert_close(output, expected_output)


@pytest.mark.parametrize("split_count", [0, 3])
def test_normalization_updates_the_residual_in_place(triton_target, split_count):
    residual = create_random(triton_target, 2, 192).float()
    partial_sums = create_random(triton_target, split_count, 2, 192).float()
    gain = create_random(triton_target, 192).float()
    expected_residual = residual + partial_sums.sum(0)
    outputs = add_and_normalize(triton_target.launcher, residual, partial_sums, gain, 0.5, triton_target.dtype)
    torch.testing.assert_close(residual, expected_residual)
    assert_close(outputs, rms_norm(expected_residual, (192,), gain, 0.5))


def test_logit_summary_has_the_argmax_its_probability_and_the_normalizer(triton_target):
    linear = create_linear(triton_target, 4200, 64)
    inputs = create_random(triton_target, 6, 64) * 3
    logits, summary = compute_logits(triton_target.launcher, inputs, linear, TILE._replace(row_count=256))
    assert_close(logits, apply_linear(inputs, linear))
    probabilities, token_ids = logits.softmax(1).max(1)
    torch.testing.assert_close(summary, torch.stack([token_ids, probabilities, logits.logsumexp(1)]))
