"""The steps of `SyncBatchNorm`, and the gradients of the fused RMS norm. Only a GPU has kernels for these."""

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from emu.runtime.torch.operators.conventions import delivered, for_arithmetic
from emu.runtime.torch.operators.registry import Function, kernel


@kernel("_fused_rms_norm_backward.default")
def _rms_norm_backward(
    _: Function,
    grad: Tensor,
    values: Tensor,
    shape: list[int],
    inverse_rms: Tensor,
    weight: Tensor | None,
    is_wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    axis = values.dim() - len(shape)
    if list(values.shape[axis:]) != shape or grad.shape != values.shape:
        raise RuntimeError(
            f"Given normalized_shape={shape}, expected input and grad_out of one shape that ends with it"
        )
    matrix = values.shape[:axis].numel(), values.shape[axis:].numel()
    grad, inverse_rms = for_arithmetic(grad).reshape(matrix), inverse_rms.reshape(matrix[0], 1)
    normalised = for_arithmetic(values).reshape(matrix) * inverse_rms
    grad_values = grad_weight = None
    if is_wanted[0]:
        scaled = grad if weight is None else grad * weight.flatten()
        wide = (scaled - normalised * (scaled * normalised).mean(1, keepdim=True)) * inverse_rms
        grad_values = wide.to(values.dtype).contiguous().view(values.shape)
    if is_wanted[1] and weight is not None:
        grad_weight = (grad * normalised).sum(0).to(weight.dtype).view(shape)
    return grad_values, grad_weight


def _across_channels(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def _by_channel(values: Tensor, vector: Tensor) -> Tensor:
    return for_arithmetic(vector).reshape(values.size(1), *[1] * (values.dim() - 2))


def _stored_as(values: Tensor, result: Tensor) -> Tensor:
    return torch.empty_like(values, memory_format=suggest_memory_format(values)).copy_(result)


@kernel("batch_norm_stats.default")
def _statistics(_: Function, values: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(for_arithmetic(values), _across_channels(values), correction=0)
    variance += epsilon
    return mean, variance.rsqrt().masked_fill_(variance == 0, 0)


@kernel("batch_norm_elemt")
def _normalise(
    _: Function,
    values: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_std: Tensor,
    epsilon: float,
    *,
    out: Tensor | None = None,
) -> Tensor:
    result = (for_arithmetic(values) - _by_channel(values, mean)) * _by_channel(values, inverse_std)
    if weight is not None:
        result *= _by_channel(values, weight)
    if bias is not None:
        result += _by_channel(values, bias)
    return delivered(_stored_as(values, result), out)


@kernel("batch_norm_gather_stats.default batch_norm_gather_stats_with_counts.default")
def _gather_statistics(
    _: Function,
    values: Tensor,
    means: Tensor,
    inverse_stds: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """Each row of the statistics comes from one process."""
    if means.dim() != 2 or means.shape != inverse_stds.shape:
        raise RuntimeError("mean and invstd must be matrices of one shape")
    counts = torch.as_tensor(counts, dtype=means.dtype).reshape(-1, 1).expand(len(means), 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((inverse_stds**-2 - epsilon + (means - mean) ** 2) * counts).sum(0)
    for running, latest in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * for_arithmetic(running) + momentum * latest)
    return mean, (squares / total + epsilon).rsqrt()


@kernel("batch_norm_backward_reduce.default")
def _gradient_sums(
    _: Function,
    grad: Tensor,
    values: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    weight: Tensor | None,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor | None, ...]:
    grad, dimensions = for_arithmetic(grad), _across_channels(values)
    total = grad.sum(dimensions)
    weighted = (grad * (for_arithmetic(values) - _by_channel(values, mean))).sum(dimensions)
    dtype = (mean if weight is None else weight).dtype
    return (
        total if for_input else None,
        weighted if for_input else None,
        (weighted * inverse_std).to(dtype) if for_weight else None,
        total.to(dtype, copy=True) if for_bias else None,
    )


@kernel("batch_norm_backward_elemt.default")
def _input_gradient(
    _: Function,
    grad: Tensor,
    values: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    weight: Tensor | None,
    total: Tensor,
    weighted: Tensor,
    counts: Tensor,
) -> Tensor:
    if counts.dtype != torch.int32:
        raise RuntimeError(f"expected count to have type int32, but found {counts.dtype}")
    mean, inverse_std, total, weighted = (_by_channel(values, each) for each in (mean, inverse_std, total, weighted))
    through_statistics = (total + (for_arithmetic(values) - mean) * inverse_std**2 * weighted) / counts.sum()
    result = (for_arithmetic(grad) - through_statistics) * inverse_std
    return _stored_as(values, result if weight is None else result * _by_channel(values, weight))
