"""Intrinsics that Numba lacks: SIMD vectors of PANEL_WIDTH lanes, and atomic counters.

Each function runs at compile time and emits LLVM instructions. An array argument arrives as a pointer to its data.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from fim_lsp.engine.backends.cpu_int8.cpu_features import INSTRUCTION_SET, LANE_COUNT, PANEL_WIDTH

Value = Any
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F16 = ir.HalfType()
F32 = ir.FloatType()

if sys.platform == "win32":
    _yield_thread = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_thread = ctypes.CDLL(None).sched_yield
binding.add_symbol("fim_lsp_yield_thread", ctypes.cast(_yield_thread, ctypes.c_void_p).value)


class Vector(types.Type):
    def __init__(self, element_type: str) -> None:
        self.element_type = element_type
        super().__init__(f"Vector({element_type})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        llvm_element_type = F32 if vector.element_type == "float32" else I32
        super().__init__(manager, vector, ir.VectorType(llvm_element_type, PANEL_WIDTH))


FLOAT32_VECTOR = Vector("float32")
# Each lane holds four int8 weights, or one accumulator.
INT32_VECTOR = Vector("int32")


def _define_intrinsic(return_type: Any) -> Callable[[Callable[..., Value]], Any]:
    """Return a decorator that turns `emit(builder, *arguments)` into a Numba intrinsic with `return_type`."""

    def decorate(emit: Callable[..., Value]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: list[Value]) -> Value:
            values = []
            for argument_type, value in zip(signature.args, arguments, strict=True):
                if isinstance(argument_type, types.Array):
                    value = context.make_array(argument_type)(context, builder, value).data
                values.append(value)
            result = emit(builder, *values)
            return context.get_dummy_value() if return_type is types.void else result

        @wraps(emit)
        def resolve_signature(_: Any, *argument_types: Any) -> tuple[Any, Any]:
            return return_type(*argument_types), generate_code

        return intrinsic(resolve_signature)

    return decorate


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _emit_pointer(builder: Any, array: Value, index: Value, pointee_type: Any) -> Value:
    return builder.bitcast(builder.gep(array, [index]), pointee_type.as_pointer())


def _emit_shuffle(builder: Any, first: Value, second: Value, indices: Any) -> Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(indices)), list(indices)))


def _emit_broadcast(builder: Any, scalar: Value, lane_count: int = PANEL_WIDTH) -> Value:
    single_lane = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return _emit_shuffle(builder, single_lane, single_lane, [0] * lane_count)


@_define_intrinsic(FLOAT32_VECTOR)
def broadcast_float32(builder: Any, scalar: Value) -> Value:
    return _emit_broadcast(builder, scalar)


@_define_intrinsic(INT32_VECTOR)
def broadcast_int32(builder: Any, scalar: Value) -> Value:
    return _emit_broadcast(builder, scalar)


@_define_intrinsic(FLOAT32_VECTOR)
def load_float32(builder: Any, array: Value, index: Value) -> Value:
    return builder.load(_emit_pointer(builder, array, index, ir.VectorType(F32, PANEL_WIDTH)), align=4)


@_define_intrinsic(FLOAT32_VECTOR)
def load_float16(builder: Any, array: Value, index: Value) -> Value:
    """Load float16 values and widen them to float32."""
    vector = builder.load(_emit_pointer(builder, array, index, ir.VectorType(F16, PANEL_WIDTH)), align=2)
    return builder.fpext(vector, ir.VectorType(F32, PANEL_WIDTH))


@_define_intrinsic(INT32_VECTOR)
def load_int32(builder: Any, array: Value, index: Value) -> Value:
    return builder.load(_emit_pointer(builder, array, index, ir.VectorType(I32, PANEL_WIDTH)), align=4)


@_define_intrinsic(types.void)
def store_float32(builder: Any, array: Value, index: Value, vector: Value) -> None:
    builder.store(vector, _emit_pointer(builder, array, index, vector.type), align=4)


@_define_intrinsic(types.uint16)
def convert_to_float16_bits(builder: Any, scalar: Value) -> Value:
    return builder.bitcast(builder.fptrunc(scalar, F16), I16)


@_define_intrinsic(types.float32)
def bitcast_to_float32(builder: Any, bits: Value) -> Value:
    return builder.bitcast(bits, F32)


@_define_intrinsic(types.float32)
def select_max(builder: Any, first: Value, second: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", first, second, flags=["fast"]), first, second, flags=["fast"])


@_define_intrinsic(FLOAT32_VECTOR)
def dequantize(builder: Any, sums: Value, scales: Value) -> Value:
    return builder.fmul(builder.sitofp(sums, scales.type), scales)


@_define_intrinsic(FLOAT32_VECTOR)
def multiply_add(builder: Any, addend: Value, vector: Value, scalar: Value) -> Value:
    """Return `addend + vector * scalar`."""
    multiplier = _emit_broadcast(builder, scalar)
    return _emit_call(builder, f"llvm.fmuladd.v{PANEL_WIDTH}f32", addend.type, vector, multiplier, addend)


@_define_intrinsic(INT32_VECTOR)
def accumulate_dot(builder: Any, sums: Value, weights: Value, input_word: Value) -> Value:
    """To each lane of `sums`, add the dot product of that lane's four `weights` and the four bytes of `input_word`."""
    byte_vector_type = ir.VectorType(I8, 4 * LANE_COUNT)
    inputs = builder.bitcast(_emit_broadcast(builder, input_word, LANE_COUNT), byte_vector_type)
    registers = []
    for start in range(0, PANEL_WIDTH, LANE_COUNT):
        lanes = range(start, start + LANE_COUNT)
        register_sums = _emit_shuffle(builder, sums, sums, lanes)
        register_weights = builder.bitcast(_emit_shuffle(builder, weights, weights, lanes), byte_vector_type)
        registers.append(_emit_register_dot(builder, register_sums, register_weights, inputs))
    # Concatenate the registers pairwise.
    while len(registers) > 1:
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [_emit_shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return registers[0]


def _emit_register_dot(builder: Any, sums: Value, weights: Value, inputs: Value) -> Value:
    if "vnni" in INSTRUCTION_SET:
        return _emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANE_COUNT}", sums.type, sums, weights, inputs)
    if INSTRUCTION_SET == "dotprod":
        return _emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, weights, inputs)
    if INSTRUCTION_SET == "portable":
        wide_type = ir.VectorType(I32, 4 * LANE_COUNT)
        products = builder.mul(builder.sext(weights, wide_type), builder.sext(inputs, wide_type))
        terms = [_emit_shuffle(builder, products, products, range(byte, 4 * LANE_COUNT, 4)) for byte in range(4)]
        return reduce(builder.add, terms, sums)
    # With the weights' signs moved to the inputs, both magnitudes are below 128, so no sum of two products saturates.
    int16_vector_type = ir.VectorType(I16, 2 * LANE_COUNT)
    is_negative = builder.icmp_signed("<", weights, weights.type(None))
    magnitudes = builder.select(is_negative, builder.neg(weights), weights)
    if INSTRUCTION_SET == "avx2":
        inputs = _emit_call(builder, "llvm.x86.avx2.psign.b", inputs.type, inputs, weights)
        int8_instruction = "llvm.x86.avx2.pmadd.ub.sw"
        int16_instruction = "llvm.x86.avx2.pmadd.wd"
    else:
        inputs = builder.select(is_negative, builder.neg(inputs), inputs)
        int8_instruction = "llvm.x86.avx512.pmaddubs.w.512"
        int16_instruction = "llvm.x86.avx512.pmaddw.d.512"
    pair_sums = _emit_call(builder, int8_instruction, int16_vector_type, magnitudes, inputs)
    ones = int16_vector_type([1] * 2 * LANE_COUNT)
    return builder.add(sums, _emit_call(builder, int16_instruction, sums.type, pair_sums, ones))


@_define_intrinsic(types.void)
def prefetch(builder: Any, array: Value, index: Value) -> None:
    """Prefetch `array[index]` into the L2 cache. `index` may be out of bounds."""
    pointer = _emit_pointer(builder, array, index, I8)
    _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


@_define_intrinsic(types.int64)
def increment_atomic(builder: Any, counters: Value, index: Value) -> Value:
    """Add one to `counters[index]`, and return its previous value."""
    return builder.atomic_rmw("add", builder.gep(counters, [index]), I64(1), "acq_rel")


@_define_intrinsic(types.int64)
def load_atomic(builder: Any, counters: Value, index: Value) -> Value:
    return builder.load_atomic(builder.gep(counters, [index]), "acquire", 8)


@_define_intrinsic(types.void)
def yield_thread(builder: Any) -> None:
    _emit_call(builder, "fim_lsp_yield_thread", I32)
