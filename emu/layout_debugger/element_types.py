"""The names of element types. A layout cares only for their width."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from emu.errors import UsageError


class ElementType(NamedTuple):
    name: str
    ttgir: str
    numpy: np.dtype[Any]

    @property
    def size(self) -> int:
        return self.numpy.itemsize


_ROWS = (
    ("f64", "f64", np.float64, "fp64"),
    ("f32", "f32", np.float32, "fp32"),
    ("f16", "f16", np.float16, "fp16"),
    ("bf16", "bf16", ml_dtypes.bfloat16, ""),
    ("e4m3fn", "f8E4M3FN", ml_dtypes.float8_e4m3fn, "f8 fp8 e4m3 fp8e4nv"),
    ("e5m2", "f8E5M2", ml_dtypes.float8_e5m2, "bf8 fp8e5"),
    ("e4m3fnuz", "f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, "fp8e4b8"),
    ("e5m2fnuz", "f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, "fp8e5b16"),
    *((f"{sign}{8 * size}", f"i{8 * size}", f"{sign}{size}", "") for sign in "iu" for size in (8, 4, 2, 1)),
)
_TYPES = {
    spelling.lower(): ElementType(name, ttgir, np.dtype(numpy))
    for name, ttgir, numpy, others in reversed(_ROWS)
    for spelling in (name, ttgir, np.dtype(numpy).name, *others.split())
}


def element_type(given: Any) -> ElementType:
    """By its name in TTGIR, Triton, NumPy or torch, or as one of their types."""
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.").strip().lower()
    # Pointers and booleans move as integers do.
    name = "i64" if name.startswith("!tt.ptr") else "i8" if name in ("i1", "int1", "bool") else name
    if name not in _TYPES:
        raise UsageError(f"unknown element type {str(given)!r}; the types are {', '.join(row[0] for row in _ROWS)}")
    return _TYPES[name]
