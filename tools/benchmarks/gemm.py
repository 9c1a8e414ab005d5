"""Exact matrix products of 1024^3 on one thread, beside NumPy's float32 one. Run it with `make benchmark`."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import emu
from emu.cli.tables import show_rows
from kernels import fp8_matmul, matmul, mx_matmul
from kernels.verify import worst_error
from tools.benchmarks.processes import in_new_process

SIZE = 1024
_ROWS = {
    "gfx942": ("f16", "bf16", "FP8"),
    "gfx950": ("f16", "bf16", "FP8", "scaled FP4"),
    "gfx1201": ("f16", "bf16", "FP8"),
    "gfx1250": ("f16", "bf16", "FP8", "scaled FP4"),
}


def _product(kind: str) -> tuple[Callable[[], torch.Tensor], torch.Tensor, float]:
    """With its reference and tolerance. Tiles are chosen so that no two waves compute the same results."""
    if kind == "scaled FP4":
        a, b = (mx_matmul.random_matrix(SIZE, SIZE) for _ in range(2))
        operands = (mx_matmul.prepare(matrix, "e2m1", 16) for matrix in (a, b))
        return (
            partial(mx_matmul.mx_matmul, *operands),
            mx_matmul.reference(a, "e2m1", b),
            mx_matmul.TOLERANCE,
        )
    if kind == "FP8":
        pairs = [fp8_matmul.quantize(fp8_matmul.random_matrix(SIZE, SIZE), fp8_matmul.fp8_types()[0]) for _ in range(2)]
        inputs = [*pairs[0], *pairs[1]]
        return partial(fp8_matmul.fp8_matmul, *inputs, block=64), fp8_matmul.reference(*inputs), fp8_matmul.TOLERANCE
    dtype = torch.float16 if kind == "f16" else torch.bfloat16
    a, b = torch.randn(2, SIZE, SIZE, device="cuda").to(dtype)
    return partial(matmul.matmul, a, b), matmul.reference(a, b), matmul.TOLERANCE[dtype]


def time_product(target: str, kind: str) -> tuple[float, float]:
    """Ours and NumPy's, in turn; the best of each."""
    torch.manual_seed(0)
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    with emu.device(target, threads=1):
        product, expected, tolerance = _product(kind)
        if not worst_error(product(), expected) <= tolerance:
            raise AssertionError(f"the {kind} product is wrong on {target}")
        rounds = [(timeit.timeit(product, number=1), min(timeit.repeat(lambda: a @ b, number=1))) for _ in range(5)]
    ours, theirs = np.min(rounds, 0).tolist()
    return ours, theirs


def _row(target: str, kind: str) -> dict[str, str]:
    ours, theirs = in_new_process(time_product, target, kind)
    rates = {"G multiply-adds/s": f"{SIZE**3 / ours / 1e9:.2f}", "NumPy's": f"{SIZE**3 / theirs / 1e9:.1f}"}
    return {"target": target, "type": kind} | rates | {"times NumPy's time": f"{ours / theirs:.1f}"}


if __name__ == "__main__":
    show_rows([_row(target, kind) for target, kinds in _ROWS.items() for kind in kinds], as_json=False)
