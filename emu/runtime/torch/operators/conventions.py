"""What a GPU's kernels have in common."""

import torch
from torch import Tensor


def for_arithmetic(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if out.dtype != result.dtype:
        raise RuntimeError(f"the provided out tensor must have dtype {result.dtype}, but has {out.dtype}")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
