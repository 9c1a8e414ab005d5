"""Matrix products with a result of another type than their operands."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.operators.conventions import delivered
from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.registry import Function, kernel


def _with_result_type(multiply: Function, _: Function, *args: Any, out: Tensor | None = None, **scales: Any) -> Tensor:
    *operands, wanted = args
    *addends, left, right = operands
    if left.dtype != right.dtype:
        raise RuntimeError("input dtypes must be the same")
    if wanted != left.dtype and not (wanted == torch.float32 and left.dtype in HALVES):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    if any(addend.dtype not in (wanted, left.dtype) for addend in addends):
        raise RuntimeError("self dtype must match either out_dtype or mat1 dtype")
    if left.dtype in HALVES:
        operands = [operand.float() for operand in operands]
    return delivered(multiply(*operands, **scales).to(wanted), out)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    kernel(f"{_name}.dtype {_name}.dtype_out")(partial(_with_result_type, getattr(torch, _name)))


@kernel("_int_mm")
def _integer_product(_: Function, left: Tensor, right: Tensor, *, out: Tensor | None = None) -> Tensor:
    if left.dim() != 2 or right.dim() != 2 or not left.dtype == right.dtype == torch.int8:
        raise RuntimeError("_int_mm expects two matrices of int8")
    if left.size(0) <= 16:
        raise RuntimeError(f"self.size(0) needs to be greater than 16, but got {left.size(0)}")
    for name, size in (("self", left.size(1)), ("mat2", right.size(1))):
        if not size or size % 8:
            raise RuntimeError(f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}")
    # Exact, and far faster than the CPU's kernel is on most processors.
    return delivered((left.double() @ right.double()).long().int(), out)
