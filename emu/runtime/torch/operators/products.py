"""Matrix products that torch has only for a GPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.registry import Function, kernel


def _with_result_type(multiply: Function, _: Function, *args: Any, out: Tensor | None = None, **scales: Any) -> Tensor:
    *operands, wanted = args
    left, right = operands[-2:]
    if left.dtype != right.dtype:
        raise RuntimeError("input dtypes must be the same")
    if wanted != left.dtype and not (wanted == torch.float32 and left.dtype in HALVES):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    if left.dtype in HALVES:
        operands = [operand.float() for operand in operands]
    result = multiply(*operands, **scales).to(wanted)
    return result if out is None else out.resize_(result.shape).copy_(result)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    kernel(f"{_name}.dtype {_name}.dtype_out")(partial(_with_result_type, getattr(torch, _name)))
