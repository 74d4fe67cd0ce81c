"""The host CPU's instruction set as Numba detects it, and the kernel parameters that depend on it."""

import os

from llvmlite.binding import get_process_triple
from numba.core.codegen import get_host_cpu_features

_FEATURE_FLAGS = os.environ.get("NUMBA_CPU_FEATURES") or get_host_cpu_features()
_ENABLED_FEATURES = {flag[1:] for flag in _FEATURE_FLAGS.split(",") if flag.startswith("+")}
IS_X86 = get_process_triple().startswith("x86")

# The instruction sets with int8 multiplication, fastest first. "dotprod" is Arm's.
_INT8_INSTRUCTION_SETS = ("avx512vnni", "avxvnni", "avx512bw", "avx2", "dotprod")
INSTRUCTION_SET = next((name for name in _INT8_INSTRUCTION_SETS if name in _ENABLED_FEATURES), "portable")
IS_CPU_SUPPORTED = not IS_X86 or "f16c" in _ENABLED_FEATURES

# The number of 32-bit lanes in a SIMD register.
if "512" in INSTRUCTION_SET:
    LANE_COUNT = 16
elif "avx" in INSTRUCTION_SET:
    LANE_COUNT = 8
else:
    LANE_COUNT = 4
# A panel is a group of output channels that is computed together. Four rows of it fill about half the registers.
PANEL_WIDTH = 64 if LANE_COUNT == 16 else 16
# VNNI multiplies unsigned bytes by signed bytes, so its weights are stored with this zero point added.
WEIGHT_ZERO_POINT = 128 if "vnni" in INSTRUCTION_SET else 0


def round_up_to_panel(channel_count: int) -> int:
    return -(-channel_count // PANEL_WIDTH) * PANEL_WIDTH
