"""The kernels of the benchmark, at the sizes that it uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from kernels import flash_attention, matmul, prefix_sum, recurrence, rms_norm, softmax, vector_add
from tools.benchmarks import tuned_kernels

Inputs = list[torch.Tensor]


@dataclass(frozen=True)
class Case:
    size: str
    make_inputs: Callable[[], Inputs]
    run: Callable[..., torch.Tensor]
    reference: Callable[..., torch.Tensor]
    tolerance: float


def _normal(*shapes: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Callable[[], Inputs]:
    return lambda: [torch.randn(shape).to(dtype) for shape in shapes]


def _matmul(dtype: torch.dtype) -> Case:
    inputs = _normal((512, 512), (512, 512), dtype=dtype)
    return Case("512 x 512 x 512", inputs, matmul.matmul, matmul.reference, matmul.TOLERANCE[dtype])


_ROWS, _STEPS, _HEADS = (1024, 1024), (4096, 256), (4, 512, 64)

CASES = {
    "vector add": Case(
        "2^20", _normal(_ROWS, _ROWS), vector_add.vector_add, vector_add.reference, vector_add.TOLERANCE
    ),
    "softmax": Case("1024 x 1024", _normal(_ROWS), softmax.softmax, softmax.reference, softmax.TOLERANCE),
    "RMSNorm": Case("1024 x 1024", _normal(_ROWS, (1024,)), rms_norm.rms_norm, rms_norm.reference, rms_norm.TOLERANCE),
    "prefix sum": Case(
        "1024 x 1024", _normal(_ROWS), prefix_sum.prefix_sum, prefix_sum.reference, prefix_sum.TOLERANCE
    ),
    "recurrence": Case(
        "4096 steps x 256",
        lambda: [torch.rand(_STEPS), torch.randn(_STEPS)],
        recurrence.recurrence,
        recurrence.reference,
        recurrence.TOLERANCE,
    ),
    "f16 matmul": _matmul(torch.float16),
    "bf16 matmul": _matmul(torch.bfloat16),
    "attention": Case(
        "4 x 512 x 64",
        _normal(_HEADS, _HEADS, _HEADS, dtype=torch.float16),
        flash_attention.flash_attention,
        flash_attention.reference,
        flash_attention.TOLERANCE,
    ),
}

CHECKED_CASES = CASES | {"matmul with hints": replace(CASES["f16 matmul"], run=tuned_kernels.matmul)}
