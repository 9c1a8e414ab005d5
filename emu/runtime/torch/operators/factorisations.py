"""LU factorisation without pivoting, which LAPACK lacks."""

import math

import torch
from torch import Tensor

from emu.runtime.torch.operators.registry import Function, kernel


def _eliminated(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """L and U in one column-major matrix, and the number of the first zero pivot, or 0."""
    factors = matrices.mT.clone(memory_format=torch.contiguous_format).mT
    first_zero = torch.zeros(matrices.shape[:-2], dtype=torch.int32)
    for step in range(min(matrices.shape[-2:])):
        pivot, rest = factors[..., step, step], slice(step + 1, None)
        first_zero.masked_fill_((pivot == 0) & (first_zero == 0), step + 1)
        factors[..., rest, step] /= pivot[..., None]
        factors[..., rest, rest] -= factors[..., rest, step, None] * factors[..., step, None, rest]
    return factors.nan_to_num_(0, math.inf, -math.inf), first_zero


@kernel("linalg_lu_factor_ex.default")
def _factor(
    factor: Function, matrices: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    if pivot:
        return factor(matrices, check_errors=check_errors)
    _, pivots, _ = factor(matrices)  # this also checks the shape and the type
    factors, first_zero = _eliminated(matrices)
    if check_errors:
        torch.ops.aten._linalg_check_errors(first_zero, "torch.linalg.lu_factor_ex", is_matrix=matrices.dim() == 2)
    return factors, pivots.copy_(torch.arange(1, pivots.shape[-1] + 1)), first_zero


@kernel("linalg_lu.default")
def _decompose(decompose: Function, matrices: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    if pivot:
        return decompose(matrices)
    factors, pivots, _ = _factor(torch.linalg.lu_factor_ex, matrices, pivot=False)
    return torch.lu_unpack(factors, pivots, unpack_pivots=False)
