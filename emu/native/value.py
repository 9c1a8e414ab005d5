"""A stand-in for a NumPy array that emits LLVM IR for whatever is done to it.

Promotion follows NumPy's own rules, so one function gives the same bits on arrays and on traced values. The
exceptions are what C leaves open too: the bits of a computed NaN, and a float cast that overflows an integer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from emu.native.function import Function

_ARITHMETIC = {"add": ("add", "fadd"), "subtract": ("sub", "fsub"), "multiply": ("mul", "fmul"), "divide": ("", "fdiv")}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_SHIFTS = (np.left_shift, np.right_shift)
_FLOAT_INTRINSICS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "roundeven", "sqrt": "sqrt"}


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int | None = None) -> str:
    if dtype.kind == "b":
        element = "i1"
    elif dtype.kind == "f":
        element = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = f"i{8 * dtype.itemsize}"
    return element if lanes is None else f"<{lanes} x {element}>"


def integer_literal(array: np.ndarray[Any, Any]) -> str:
    """An integer or boolean array of at most one dimension as an LLVM constant."""
    if array.dtype.kind == "u":
        array = array.view(f"i{array.dtype.itemsize}")
    if array.ndim == 0:
        return str(int(array))
    element = llvm_type(array.dtype)
    items = array.astype(np.int64).tolist()
    if items.count(items[0]) == len(items):
        return f"splat ({element} {items[0]})"
    return f"<{element} " + f", {element} ".join(map(str, items)) + ">"


class Value(NDArrayOperatorsMixin):
    """A scalar (`lanes` is None) or a vector in the function being traced."""

    def __init__(self, function: Function, name: str, dtype: DTypeLike, lanes: int | None) -> None:
        self.function = function
        self.name = name
        self.dtype = np.dtype(dtype)
        self.lanes = lanes

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def known(self) -> int | None:
        """The value of an integer scalar that is a constant."""
        if self.lanes is not None or self.name[0] == "%":
            return None
        return int(self.name) % (1 << 8 * self.dtype.itemsize) if self.dtype.kind == "u" else int(self.name)

    @property
    def is_all_true(self) -> bool:
        """Whether it is a constant vector of set flags."""
        return self.name == "splat (i1 1)"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value cannot steer Python; use np.where or lanes.rarely")

    def __len__(self) -> int:
        if self.lanes is None:
            raise TypeError("a scalar has no length")
        return self.lanes

    def derive(self, instruction: str, dtype: DTypeLike | None = None) -> Any:
        """The result of an instruction that keeps this value's lane count."""
        return self.function.emit(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def intrinsic(self, name: str, *others: Value | str) -> Value:
        suffix = ("f" if self.dtype.kind == "f" else "i") + str(8 * self.dtype.itemsize)
        suffix = suffix if self.lanes is None else f"v{self.lanes}{suffix}"
        return self.function.call_named(f"llvm.{name}.{suffix}", [self, *others], self.dtype, self.lanes)

    def view(self, dtype: DTypeLike) -> Value:
        wanted = np.dtype(dtype)
        if self.lanes is None and wanted.itemsize != self.dtype.itemsize:
            raise TypeError(f"cannot view a {self.dtype} scalar as {wanted}")
        lanes = self.lanes and self.lanes * self.dtype.itemsize // wanted.itemsize
        if llvm_type(wanted, lanes) == self.type:
            return Value(self.function, self.name, wanted, lanes)
        return self.function.emit(f"bitcast {self} to {llvm_type(wanted, lanes)}", wanted, lanes)

    def astype(self, dtype: DTypeLike) -> Value:
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if llvm_type(old) == llvm_type(new):
            return self.view(new)
        if (known := self.known) is not None and new.kind == "u":
            return self.function.constant(known % (1 << 8 * new.itemsize), new)  # type: ignore[no-any-return]
        if new.kind == "b":
            return self._compare("ne", self.function.constant(0, old))
        if {old, new} == {np.dtype(np.float16), np.dtype(np.float64)}:
            raise TypeError("convert between float16 and float64 through float32: hosts have no instruction for it")
        widens = new.itemsize > old.itemsize or old.kind == "b"
        if old.kind == new.kind == "f":
            cast = "fpext" if widens else "fptrunc"
        elif old.kind == "f":
            cast = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            cast = "sitofp" if old.kind == "i" else "uitofp"
        else:
            cast = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
        result = self.derive(f"{cast} {self} to {llvm_type(new, self.lanes)}", new)
        return result.derive(f"freeze {result}") if cast.startswith("fpto") else result

    def broadcast(self, lanes: int | None) -> Value:
        if self.lanes == lanes:
            return self
        if self.lanes is not None or lanes is None:
            raise TypeError(f"cannot broadcast {self.lanes} lanes to {lanes}")
        if self.known is not None:
            return Value(self.function, f"splat ({self})", self.dtype, lanes)
        single = self.function.emit(f"insertelement {llvm_type(self.dtype, 1)} poison, {self}, i32 0", self.dtype, 1)
        zeros = f"<{lanes} x i32> zeroinitializer"
        return self.function.emit(f"shufflevector {single}, {single.type} poison, {zeros}", self.dtype, lanes)

    def shuffle(self, indices: Any, second: Value | None = None) -> Value:
        """Lanes of this vector followed by `second`, picked by constant indices."""
        if second is None and np.array_equal(indices, np.arange(len(self))):
            return self
        picks = self.function.constant(indices, np.int32)
        other = f"{self.type} poison" if second is None else second
        return self.function.emit(f"shufflevector {self}, {other}, {picks}", self.dtype, picks.lanes)

    def __getitem__(self, index: Any) -> Any:
        """One lane, by a constant or an in-range traced scalar; or several, by constant indices."""
        if isinstance(index, slice | np.ndarray):
            return self.shuffle(np.arange(len(self))[index])
        position = index if isinstance(index, Value) else self.function.constant(index, np.int32)
        return self.function.emit(f"extractelement {self}, {position}", self.dtype, None)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            condition, chosen, other = args
            dtype = np.result_type(*(side.dtype if isinstance(side, Value) else side for side in (chosen, other)))
            condition, chosen, other = self._align(args, (np.dtype(bool), dtype, dtype))
            return chosen.derive(f"select {condition}, {chosen}, {other}")
        if function is np.any:
            if self.lanes is None:
                return self
            if self.lanes > self.function.host_lanes and self.lanes % 2 == 0:
                # Joining the flags of several host vectors into one integer is slower.
                return np.any(self[: self.lanes // 2] | self[self.lanes // 2 :])
            bits = self.function.emit(f"bitcast {self} to i{self.lanes}", bool, None)
            return bits.derive(f"icmp ne i{self.lanes} {bits.name}, 0")
        if function is np.clip:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return NotImplemented
        given = (type(item) if type(item) in (int, float) else np.dtype(_dtype_of(item)) for item in inputs)
        *operand_types, result_type = ufunc.resolve_dtypes((*given, None))
        first, *rest = self._align(inputs, operand_types)
        if ufunc in _SHIFTS and type(inputs[1]) is int and 0 <= inputs[1] < 8 * first.dtype.itemsize:
            return first.derive(f"{first._shift_name(ufunc is np.left_shift)} {first}, {rest[0].name}")
        if first.dtype == np.float16:
            # As NumPy does: float32 is wide enough that rounding twice changes nothing.
            first, *rest = (operand.astype(np.float32) for operand in (first, *rest))
        result = first._binary(ufunc.__name__, rest[0]) if rest else first._unary(ufunc.__name__)
        return result.astype(result_type)

    def _align(self, operands: Sequence[Any], dtypes: Sequence[np.dtype[Any]]) -> list[Value]:
        values = [
            operand.astype(dtype) if isinstance(operand, Value) else self.function.constant(operand, dtype)
            for operand, dtype in zip(operands, dtypes, strict=True)
        ]
        lanes = max(value.lanes or 0 for value in values) or None
        return [value.broadcast(lanes) for value in values]

    def _unary(self, name: str) -> Any:
        is_float = self.dtype.kind == "f"
        if name in _FLOAT_INTRINSICS and is_float:
            return self.intrinsic(_FLOAT_INTRINSICS[name])
        if name == "absolute" and self.dtype.kind in "fi":
            return self.intrinsic("fabs") if is_float else self.intrinsic("abs", "i1 false")
        if name == "negative":
            return self.derive(f"fneg {self}") if is_float else 0 - self
        if name == "invert":
            return self ^ np.invert(np.zeros((), self.dtype))
        if name == "bitwise_count" and self.dtype.kind == "u":
            return self.intrinsic("ctpop")
        if name == "isnan":
            return self._compare("ne", self)
        if name == "isinf":
            return np.abs(self) == np.inf
        if name == "isfinite":
            return np.abs(self) < np.inf
        raise TypeError(f"np.{name} cannot be traced for {self.dtype}")

    def _binary(self, name: str, other: Any) -> Any:
        kind = self.dtype.kind
        if name == "add" and kind == "u" and None not in (self.known, other.known):
            return self.function.constant((self.known + other.known) % (1 << 8 * self.dtype.itemsize), self.dtype)
        if name in _ARITHMETIC and kind != "b":
            return self.derive(f"{_ARITHMETIC[name][kind == 'f']} {self}, {other.name}")
        if name in _BITWISE:
            return self.derive(f"{_BITWISE[name]} {self}, {other.name}")
        if name in _COMPARISONS and self.dtype == other.dtype:
            return self._compare(_COMPARISONS[name], other)
        if name in ("minimum", "maximum") and kind in "iu":
            return self.intrinsic(("s" if kind == "i" else "u") + name[:3], other)
        if name in ("left_shift", "right_shift"):
            return self._shift(name == "left_shift", other)
        if name in ("floor_divide", "remainder") and kind == "u":
            divisor = np.maximum(other, 1)
            result = self.derive(f"{'urem' if name == 'remainder' else 'udiv'} {self}, {divisor.name}")
            return np.where(other == 0, 0, result)
        raise TypeError(f"np.{name} cannot be traced for {self.dtype} and {other.dtype}")

    def _compare(self, relation: str, other: Value) -> Value:
        if self.dtype.kind == "f":
            return self.derive(f"fcmp {'u' if relation == 'ne' else 'o'}{relation} {self}, {other.name}", bool)
        sign = "" if relation in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
        return self.derive(f"icmp {sign}{relation} {self}, {other.name}", bool)

    def _shift(self, left: bool, amount: Value) -> Any:
        # NumPy shifts everything out where LLVM's result would be undefined.
        unsigned: Any = amount.view(f"u{self.dtype.itemsize}")
        last, operation = 8 * self.dtype.itemsize - 1, self._shift_name(left)
        if self.dtype.itemsize == 4 and self.lanes == 16 and "avx512f" in self.function.cpu_features:
            # The host's own shifts do the same, which LLVM does not always see.
            name = {"shl": "psllv", "lshr": "psrlv", "ashr": "psrav"}[operation]
            return self.function.call_named(f"llvm.x86.avx512.{name}.d.512", [self, amount], self.dtype, 16)
        if operation == "ashr":
            return self.derive(f"ashr {self}, {np.minimum(unsigned, last).name}")
        return np.where(unsigned <= last, self.derive(f"{operation} {self}, {amount.name}"), 0)

    def _shift_name(self, left: bool) -> str:
        return "shl" if left else "ashr" if self.dtype.kind == "i" else "lshr"


def _dtype_of(operand: Any) -> Any:
    return getattr(operand, "dtype", type(operand))
