"""The device libraries' functions, by their AMD and NVIDIA symbols. Floats are computed in float64."""

import ctypes
import ctypes.util
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.native import lanes
from emu.tl_interpreter.program import NeedsAssembly

Compute = Callable[..., Any]

_SYMBOL = re.compile(r"__(?:ocml|ockl|triton_hip|nv)_(?:fast_)?(\w+?)(?:_[fu](?:32|64))?")


def _from_libm(name: str, *operands: Array) -> Array:
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * len(operands)
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), np.float64)


_IN_NUMPY = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt hypot floor ceil trunc rint"
_IN_NUMPY += " asin acos atan atan2 asinh acosh atanh pow fabs fmod copysign ldexp isnan isinf isfinite signbit i0"
_IN_LIBM = "erf erfc lgamma tgamma j0 j1 y0 y1 round remainder fdim"
_ON_FLOAT64: dict[str, Compute] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: partial(_from_libm, name) for name in _IN_LIBM.split()},
    **dict.fromkeys(("pown", "powi"), np.pow),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    "isnand": np.isnan,
    "isinfd": np.isinf,
    "signbitd": np.signbit,
    "scalbn": np.ldexp,
    "fdivide": np.divide,
    "llround": partial(_from_libm, "round"),
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "normcdf": lambda x: _from_libm("erfc", -x / np.sqrt(2)) / 2,
}
_ON_OWN_TYPE: dict[str, Compute] = {
    "fma": lanes.fma,
    "nextafter": np.nextafter,
    **dict.fromkeys(("iabs", "abs", "llabs"), np.abs),
    **dict.fromkeys(("clz", "clzll"), lambda x: lanes.leading_zeros(lanes.bits(x))),
    **dict.fromkeys(("popcount", "popc", "popcll"), lambda x: np.bitwise_count(lanes.bits(x))),
    **dict.fromkeys(("brev", "brevll"), lambda x: lanes.reverse_bits(lanes.bits(x))),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: np.where(x == 0, 0, lanes.trailing_zeros(lanes.bits(x)) + 1)),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), lanes.signed),
    **dict.fromkeys(("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.view(f"f{x.itemsize}")),
    **dict.fromkeys(("fmaf_rn", "fma_rn"), lanes.fma),
    **{
        f"{size}{name}_rn": compute
        for size in "fd"
        for name, compute in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}.items()
    },
}


def function_named(name: str) -> Compute:
    return _ON_FLOAT64[name]


def name_of(symbol: str) -> str:
    stem = match[1] if (match := _SYMBOL.fullmatch(symbol)) else ""
    # NVIDIA's float32 functions end in f.
    for name in (stem, stem.removesuffix("f")):
        if name in _ON_OWN_TYPE or name in _ON_FLOAT64:
            return name
    raise NeedsAssembly(f"calls {symbol}")


def evaluate(symbol: str, operands: list[Array]) -> Array:
    name = name_of(symbol)
    if name in _ON_OWN_TYPE:
        return np.asarray(_ON_OWN_TYPE[name](*operands))
    return np.asarray(_ON_FLOAT64[name](*(x.astype(float) if x.dtype.kind == "f" else x for x in operands)))
