"""Elementwise operations and casts. Triton's own builder gives the rest: types, shapes and selection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.isa.interface import approximate
from emu.native import lanes
from emu.targets import Feature
from emu.tl_interpreter import libdevice
from emu.tl_interpreter.adapter import Handle, InterpreterBuilder, TensorHandle, ir, storage_of, tl
from emu.tl_interpreter.numbers import as_signed, as_unsigned, converted, integer_handle, rounded, values_of, wrapped
from emu.tl_interpreter.program import Program

Compute = Callable[..., Any]
Operation = Callable[..., TensorHandle]

_SINGLE = np.dtype(np.float32)
_FROM_FLOAT64 = approximate("rounded from float64; a GPU's result may differ in the last places")


def _on_floats(compute: Compute) -> Operation:
    return lambda self, *operands: rounded(compute(*map(values_of, operands)), operands[0].dtype)


def _on_float_pair(compute: Compute) -> Operation:
    def operation(self: "Arithmetic", left: TensorHandle, right: TensorHandle) -> TensorHandle:
        if left.data.dtype is right.data.dtype is _SINGLE:
            return Handle(compute(left.data, right.data), left.dtype)
        return rounded(compute(values_of(left), values_of(right)), left.dtype)

    return operation


def _regardless_of_sign(compute: Compute, on_bits: Compute) -> Operation:
    def operation(self: "Arithmetic", left: TensorHandle, right: TensorHandle) -> TensorHandle:
        a, b = left.data, right.data
        if a.dtype is b.dtype and a.dtype.kind in "ib":
            return Handle((compute if a.dtype.kind == "i" else on_bits)(a, b), left.dtype)
        return wrapped(compute(as_unsigned(left), as_unsigned(right)), left.dtype)

    return operation


def _estimated(name: str, compute: Compute) -> Operation:
    def operation(self: "Arithmetic", *operands: TensorHandle) -> TensorHandle:
        self.program.note(f"tl.{name}", _FROM_FLOAT64)
        return rounded(compute(*(values_of(item).astype(np.float64) for item in operands)), operands[0].dtype)

    return operation


def _on_integers(compute: Compute, view: Compute = as_unsigned) -> Operation:
    return lambda self, *operands: wrapped(compute(*map(view, operands)), operands[0].dtype)


def _comparison(compute: Compute, view: Compute) -> Operation:
    return lambda self, left, right: Handle(compute(view(left), view(right)), tl.int1)


def _constant(dtype: Any) -> Operation:
    return lambda self, value: integer_handle(int(value), dtype)


def _ordered(choose: Compute, of_signs: Compute) -> Compute:
    """-0 is below +0."""
    return lambda a, b: np.where(a == b, of_signs(lanes.bits(a), lanes.bits(b)).view(a.dtype), choose(a, b))


def _high_half(a: Array, b: Array) -> Array:
    wide = object if a.itemsize == 8 else np.uint64
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


_MINIMUM, _MAXIMUM = _ordered(np.minimum, np.bitwise_or), _ordered(np.maximum, np.bitwise_and)
_SMALLER_NUMBER, _LARGER_NUMBER = _ordered(np.fmin, np.bitwise_or), _ordered(np.fmax, np.bitwise_and)


class Arithmetic(InterpreterBuilder):
    program: Program

    get_int8 = get_uint8 = _constant(tl.int8)
    get_int16 = get_uint16 = _constant(tl.int16)
    get_int32 = get_uint32 = _constant(tl.int32)
    get_int64 = get_uint64 = _constant(tl.int64)

    create_add = _regardless_of_sign(np.add, np.logical_xor)
    create_sub = _regardless_of_sign(np.subtract, np.logical_xor)
    create_mul = _regardless_of_sign(np.multiply, np.logical_and)
    create_and = _regardless_of_sign(np.bitwise_and, np.logical_and)
    create_or = _regardless_of_sign(np.bitwise_or, np.logical_or)
    create_xor = _regardless_of_sign(np.bitwise_xor, np.logical_xor)
    create_shl, create_lshr = map(_on_integers, (np.left_shift, np.right_shift))
    create_umulhi = _on_integers(_high_half)
    create_udiv, create_urem = map(_on_integers, (np.floor_divide, np.remainder))
    create_minui, create_maxui = map(_on_integers, (np.minimum, np.maximum))
    create_sdiv = _on_integers(lambda a, b: (a - np.fmod(a, b)) // b, as_signed)
    create_srem = _on_integers(np.fmod, as_signed)
    create_ashr = _on_integers(np.right_shift, as_signed)
    create_minsi = _on_integers(np.minimum, as_signed)
    create_maxsi = _on_integers(np.maximum, as_signed)
    create_iabs = _on_integers(np.abs, as_signed)

    create_icmpEQ, create_icmpNE = _comparison(np.equal, as_unsigned), _comparison(np.not_equal, as_unsigned)
    create_icmpULT, create_icmpULE = _comparison(np.less, as_unsigned), _comparison(np.less_equal, as_unsigned)
    create_icmpUGT, create_icmpUGE = _comparison(np.greater, as_unsigned), _comparison(np.greater_equal, as_unsigned)
    create_icmpSLT, create_icmpSLE = _comparison(np.less, as_signed), _comparison(np.less_equal, as_signed)
    create_icmpSGT, create_icmpSGE = _comparison(np.greater, as_signed), _comparison(np.greater_equal, as_signed)
    create_fcmpOEQ, create_fcmpUNE = _comparison(np.equal, values_of), _comparison(np.not_equal, values_of)
    create_fcmpOLT, create_fcmpOLE = _comparison(np.less, values_of), _comparison(np.less_equal, values_of)
    create_fcmpOGT, create_fcmpOGE = _comparison(np.greater, values_of), _comparison(np.greater_equal, values_of)

    create_fadd, create_fsub, create_fmul = map(_on_float_pair, (np.add, np.subtract, np.multiply))
    create_precise_divf, create_precise_sqrt, create_frem = map(_on_floats, (np.divide, np.sqrt, np.fmod))
    create_floor, create_ceil, create_fneg = map(_on_floats, (np.floor, np.ceil, np.negative))
    create_minimumf, create_maximumf = map(_on_floats, (_MINIMUM, _MAXIMUM))
    create_minnumf, create_maxnumf = map(_on_floats, (_SMALLER_NUMBER, _LARGER_NUMBER))

    create_exp, create_exp2 = _estimated("exp", np.exp), _estimated("exp2", np.exp2)
    create_log, create_log2 = _estimated("log", np.log), _estimated("log2", np.log2)
    create_sin, create_cos = _estimated("sin", np.sin), _estimated("cos", np.cos)
    create_sqrt, create_rsqrt = _estimated("sqrt", np.sqrt), _estimated("rsqrt", libdevice.function_named("rsqrt"))
    create_erf, create_approx_divf = _estimated("erf", libdevice.function_named("erf")), _estimated("fdiv", np.divide)

    def create_fdiv(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        is_estimate = self.program.target.has(Feature.NVIDIA) and left.dtype.is_fp32()
        return (self.create_approx_divf if is_estimate else self.create_precise_divf)(left, right)

    def create_fma(self, *operands: TensorHandle) -> TensorHandle:
        a, b, c = np.broadcast_arrays(*map(values_of, operands))
        if operands[0].dtype.is_bf16():
            return rounded(lanes.sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64)), tl.bfloat16)
        return rounded(lanes.fma(a, b, c), operands[0].dtype)

    def create_clampf(self, value: TensorHandle, low: TensorHandle, high: TensorHandle, nans: Any) -> TensorHandle:
        if nans == ir.PROPAGATE_NAN.NONE:
            return self.create_minnumf(self.create_maxnumf(value, low), high)
        return self.create_minimumf(self.create_maximumf(value, low), high)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[TensorHandle], result: Any, is_pure: bool
    ) -> TensorHandle:
        values = libdevice.evaluate(symbol, [values_of(operand) for operand in operands])
        if not result.scalar.is_floating():
            self.program.note(symbol)
            return wrapped(values.astype(np.int64), result.scalar)
        self.program.note(symbol, _FROM_FLOAT64)
        return rounded(values, result.scalar)

    def get_fp16(self, value: float) -> TensorHandle:
        return rounded(np.array([value], np.float32), tl.float16)

    def get_bf16(self, value: float) -> TensorHandle:
        return rounded(np.array([value], np.float32), tl.bfloat16)

    def create_int_cast(self, source: TensorHandle, result: Any, is_signed: bool) -> TensorHandle:
        return wrapped(as_signed(source) if is_signed else as_unsigned(source), result.scalar)

    def _from_integers(self, values: Array, result: Any) -> TensorHandle:
        # GPUs reach the 16-bit types by way of float32.
        return rounded(values.astype(np.float64 if result.scalar.is_fp64() else np.float32), result.scalar)

    def create_si_to_fp(self, source: TensorHandle, result: Any) -> TensorHandle:
        return self._from_integers(as_signed(source), result)

    def create_ui_to_fp(self, source: TensorHandle, result: Any) -> TensorHandle:
        return self._from_integers(as_unsigned(source), result)

    def _to_integers(self, kind: str, source: TensorHandle, result: Any) -> TensorHandle:
        """Beyond the type's range the language defines nothing. GPUs saturate at 32 bits or more."""
        wide = np.iinfo(f"{kind}{max(storage_of(result).itemsize, 4)}")
        values = np.nan_to_num(values_of(source).astype(np.float64)).clip(wide.min, None)
        return wrapped(np.where(values >= wide.max, wide.max, values.astype(wide.dtype)), result.scalar)

    def create_fp_to_si(self, source: TensorHandle, result: Any) -> TensorHandle:
        return self._to_integers("i", source, result)

    def create_fp_to_ui(self, source: TensorHandle, result: Any) -> TensorHandle:
        return self._to_integers("u", source, result)

    def create_fp_to_fp(self, source: TensorHandle, result: Any, rounding: Any = None) -> TensorHandle:
        toward_zero = rounding is not None and rounding == ir.ROUNDING_MODE.RTZ
        return converted(values_of(source), result.scalar, self.program.target, toward_zero)

    create_fp_ext = create_fp_trunc = create_fp_to_fp

    def create_bitcast(self, source: TensorHandle, result: Any) -> TensorHandle:
        return Handle(source.data.view(storage_of(result)), result.scalar)

    create_ptr_to_int = create_bitcast

    def create_int_to_ptr(self, source: TensorHandle, result: Any) -> TensorHandle:
        return Handle(as_unsigned(source).astype(np.uint64), result.scalar)

    def create_histogram(self, values: TensorHandle, bins: int, mask: TensorHandle | None) -> TensorHandle:
        counted = (as_unsigned(values) < bins) & (True if mask is None else mask.data)
        return wrapped(np.bincount(values.data[counted], minlength=bins), tl.int32)

    def create_select(self, condition: TensorHandle, chosen: TensorHandle, other: TensorHandle) -> TensorHandle:
        return Handle(np.where(condition.data, chosen.data, other.data), other.dtype.scalar)

    def create_addptr(self, pointers: TensorHandle, offsets: TensorHandle) -> TensorHandle:
        addresses = offsets.data.astype(np.uint64)
        addresses *= storage_of(pointers.dtype.element_ty).itemsize
        return Handle(pointers.data + addresses, pointers.dtype)

    def create_splat(self, result: Any, source: TensorHandle) -> TensorHandle:
        data = np.empty(result.shape, storage_of(source.dtype))
        data[...] = source.data
        return Handle(data, source.dtype.scalar)

    def create_expand_dims(self, source: TensorHandle, axis: int) -> TensorHandle:
        return Handle(source.data[(slice(None),) * axis + (None,)], source.dtype.scalar)

    def create_unsplat(self, source: TensorHandle) -> TensorHandle:
        return Handle(source.data.reshape(1), source.dtype)
