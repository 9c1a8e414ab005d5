"""Whether a kernel rounds to fewer digits than float32 has, whatever it stores in the end."""

import re
from typing import Any

from triton.compiler.errors import CompilationError

_ROUNDING_OPERATION = re.compile(
    r"\b(arith\.(trunc|add|sub|mul|div)f|arith\.[su]itofp|math\.\w+|tt\.(fp_to_fp|dot|atomic_rmw|\w*elementwise\w*)) "
)
_FLOAT_TYPE = re.compile(r"[ x<](b?f16|f8E\w+|f32|f64)\b")
_CUT_OPERANDS = re.compile(r"inputPrecision = (tf32|bf16x3) : tensor<[\dx]+f32")


def rounds_below_float32(compiled: Any) -> bool:
    try:
        # Gluon has no TTIR.
        text = compiled.asm.get("ttir") or compiled.asm["ttgir"]
    except (CompilationError, RuntimeError):
        return True  # it has Python that only the tl engine runs, so there is no telling
    return bool(_CUT_OPERANDS.search(text)) or any(map(_rounds_to_narrow_type, text.splitlines()))


def _rounds_to_narrow_type(line: str) -> bool:
    # The last type on a line is the result's.
    types = _FLOAT_TYPE.findall(line)
    return bool(types and _ROUNDING_OPERATION.search(line)) and types[-1] not in ("f32", "f64")
