"""Weight-only quantization of linear layers to 8 or 4 bits."""

from dataclasses import dataclass

import torch
from torch import Tensor

INT4_GROUP_SIZE = 32
# A zero point is stored in sixteenths of a level.
ZERO_POINT_STEPS = 16
# Candidate ranges of a 4-bit group, as fractions of its minimum-to-maximum range.
_RANGE_FRACTIONS = (1.0, 0.97, 0.94, 0.91, 0.88, 0.85, 0.8)
# Bounds the float32 temporaries of one matrix, and with them the peak device memory of a load.
_SLICE_ELEMENT_COUNT = 2**22


@dataclass(frozen=True)
class QuantizedLinear:
    """The matrix is `row_scales[:, None] * levels`.

    With 16 or 8 `bits`, `weight` holds the levels. With 4, byte `k` of a row holds the nibble of column `k` in its low
    half and of column `k + input_size / 2` in its high half, and a level is `group_scale * (nibble - zero_point)`.
    """

    bits: int
    weight: Tensor
    row_scales: Tensor
    # int16 [row, group]: the group scale in the high byte and the zero point in the low byte. Empty unless 4 bits.
    group_parameters: Tensor
    bias: Tensor

    @property
    def output_size(self) -> int:
        return len(self.weight)

    @property
    def input_size(self) -> int:
        return self.weight.shape[1] * (2 if self.bits == 4 else 1)

    def dequantize(self) -> Tensor:
        """Return the float32 matrix that the kernels multiply by."""
        if self.bits != 4:
            return self.weight.float() * self.row_scales[:, None]
        nibbles = torch.cat([self.weight & 15, self.weight >> 4], 1).unflatten(1, (-1, INT4_GROUP_SIZE))
        parameters = self.group_parameters[..., None]
        levels = (parameters >> 8 & 255) * (nibbles - (parameters & 255) / ZERO_POINT_STEPS)
        return levels.flatten(1) * self.row_scales[:, None]


def quantize_linear(weight: Tensor, bias: Tensor, bits: int, dtype: torch.dtype, device: str) -> QuantizedLinear:
    """Quantize `weight` on `device`, a slice of rows at a time. With 16 `bits` it is only cast to `dtype`."""
    if bits == 4 and weight.shape[1] % (2 * INT4_GROUP_SIZE):
        raise RuntimeError(f"4-bit weights need a multiple of {2 * INT4_GROUP_SIZE} columns, not {weight.shape[1]}")
    outputs: list[Tensor] = []
    slice_row_count = max(1, _SLICE_ELEMENT_COUNT // weight.shape[1])
    for start in range(0, len(weight), slice_row_count):
        rows = weight[start : start + slice_row_count].to(device).float()
        parts = _quantize_rows(rows, bits, dtype)
        outputs = outputs or [part.new_empty((len(weight), *part.shape[1:])) for part in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[start : start + slice_row_count] = part
    levels, row_scales, group_parameters = outputs
    return QuantizedLinear(bits, levels, row_scales, group_parameters, bias.to(device).float())


def _quantize_rows(rows: Tensor, bits: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    if bits == 4:
        return _quantize_rows_to_int4(rows)
    no_groups = rows.new_empty((len(rows), 0), dtype=torch.int16)
    if bits == 16:
        return rows.to(dtype), rows.new_ones(len(rows)), no_groups
    row_scales = rows.abs().amax(1).clamp_(min=1e-12) / 127
    return (rows / row_scales[:, None]).round_().to(torch.int8), row_scales, no_groups


def _quantize_rows_to_int4(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each group takes the candidate range with the least squared error."""
    groups = rows.unflatten(1, (-1, INT4_GROUP_SIZE))
    minimum = groups.amin(2, keepdim=True).clamp_(max=0)
    maximum = groups.amax(2, keepdim=True).clamp_(min=0)
    row_scales = (maximum - minimum).amax(1, keepdim=True).clamp_(min=1e-12) / (15 * 255)
    levels = groups / row_scales

    def round_to_nibbles(group_scales: Tensor, zero_points: Tensor) -> Tensor:
        return (levels / group_scales + zero_points).round_().clamp_(0, 15)

    def round_zero_points(zero_points: Tensor) -> Tensor:
        return (zero_points * ZERO_POINT_STEPS).round_().clamp_(0, 255) / ZERO_POINT_STEPS

    best_errors = torch.full_like(minimum, torch.inf)
    best_scales = torch.ones_like(minimum)
    best_zero_points = torch.zeros_like(minimum)
    for fraction in _RANGE_FRACTIONS:
        group_scales = ((maximum - minimum) * fraction / 15 / row_scales).round_().clamp_(1, 255)
        zero_points = 7.5 - (maximum + minimum) / 2 / row_scales / group_scales
        # The least-squares zero point for the nibbles that the centered range gives.
        nibbles = round_to_nibbles(group_scales, zero_points)
        zero_points = round_zero_points((nibbles - levels / group_scales).mean(2, keepdim=True))
        restored = group_scales * (round_to_nibbles(group_scales, zero_points) - zero_points)
        errors = (restored - levels).square_().sum(2, keepdim=True)
        is_better = errors < best_errors
        best_errors = torch.where(is_better, errors, best_errors)
        best_scales = torch.where(is_better, group_scales, best_scales)
        best_zero_points = torch.where(is_better, zero_points, best_zero_points)
    low, high = round_to_nibbles(best_scales, best_zero_points).flatten(1).to(torch.uint8).chunk(2, 1)
    parameters = best_scales.int() << 8 | (best_zero_points * ZERO_POINT_STEPS).int()
    return low | high << 4, row_scales.flatten(), parameters[..., 0].to(torch.int16)
