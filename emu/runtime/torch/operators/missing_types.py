"""Types that an operator takes on a GPU, but not on a CPU."""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.operators.arguments import argument_names, base_name, by_name
from emu.runtime.torch.operators.casts import FP8, cast
from emu.runtime.torch.operators.registry import Function, kernel
from emu.runtime.torch.operators.widening import converted, run_converted
from emu.runtime.torch.placement import tensors_in

NARROWER = {torch.complex64: torch.complex32, torch.float32: torch.float16}

_COMPLEX_HALF_ARITHMETIC = """
    acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh exp log logaddexp pow sqrt rsqrt sigmoid angle lerp
    div reciprocal tanh_backward sigmoid_backward sum nansum mean prod cumprod cumsum trace
"""
# These only move elements, so an integer of the same size can carry each.
_INDEXING = """
    index index_put _index_put_impl index_select index_copy index_fill gather scatter take flip cat
    masked_fill masked_select masked_scatter
"""
_CARRIERS = {
    dtype: {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and re.match(r"torch\.(float[48]_|uint(16|32|64)|complex32)", str(dtype))
}


def adapted(operator: OpOverload, run: Function) -> Function:
    if operator.namespace != "aten":
        return run
    if base_name(operator) in _COMPLEX_HALF_ARITHMETIC.split():
        return partial(_with_complex_halves, operator, run)
    if base_name(operator) in _INDEXING.split() and "reduce" not in argument_names(operator):
        return partial(_moving_bits, operator, run)
    return run


def _moving_bits(operator: OpOverload, run: Function, *args: Any, **kwargs: Any) -> Any:
    dtype = next((tensor.dtype for tensor in tensors_in(args[0])), None)
    if dtype not in _CARRIERS:
        return run(*args, **kwargs)
    arguments, carrier = by_name(operator, args, kwargs), _CARRIERS[dtype]
    data = [value for name, value in arguments.items() if name not in ("index", "indices", "mask")]
    is_uniform = all(tensor.dtype == dtype and tensor.layout == torch.strided for tensor in tensors_in(data))
    if arguments.get("accumulate") or not is_uniform:
        return run(*args, **kwargs)
    if isinstance(number := arguments.get("value"), int | float | complex):
        position = argument_names(operator).index("value")
        args = (*args[:position], torch.tensor(number, dtype=dtype).view(carrier).item(), *args[position + 1 :])

    def there(tensor: Tensor) -> Tensor:
        return tensor.view(carrier) if tensor.dtype == dtype else tensor

    return run_converted(operator, args, kwargs, there, lambda result: result.view(dtype))


def _with_complex_halves(operator: OpOverload, run: Function, *args: Any, **kwargs: Any) -> Any:
    tensors = tensors_in(args)
    if not any(tensor.dtype == torch.complex32 for tensor in tensors) and kwargs.get("dtype") != torch.complex32:
        return run(*args, **kwargs)
    stays_wide = any(tensor.dim() and tensor.dtype in (torch.float32, torch.complex64) for tensor in tensors)
    if asked := kwargs.get("dtype"):
        stays_wide = asked != torch.complex32
        kwargs["dtype"] = asked if stays_wide else torch.complex64

    def there(tensor: Tensor) -> Tensor:
        return converted(tensor, torch.complex64) if tensor.dtype == torch.complex32 else tensor

    def back(result: Tensor) -> Tensor:
        return result if stays_wide else result.to(NARROWER.get(result.dtype, result.dtype))

    return run_converted(operator, args, kwargs, there, back)


@kernel("equal.default")
def _equal(equal: Function, left: Tensor, right: Tensor) -> bool:
    if left.dtype in FP8 and left.dtype == right.dtype:
        return equal(cast(left, torch.float32), cast(right, torch.float32))
    if left.dtype in _CARRIERS and left.dtype == right.dtype:
        return left.shape == right.shape and bool(left.eq(right).all())
    return equal(left, right)


@kernel("histc.default")
def _histogram(count: Function, values: Tensor, *args: Any) -> Tensor:
    if values.is_floating_point():
        return count(values, *args)
    return count(values.double(), *args).to(values.dtype)


@kernel("abs.default")
def _absolute(absolute: Function, values: Tensor) -> Tensor:
    return values.clone() if values.dtype == torch.bool else absolute(values)


@kernel("trace.default")
def _trace(trace: Function, matrix: Tensor) -> Tensor:
    return trace(matrix.long() if matrix.dtype == torch.bool else matrix)


@kernel("median.dim nanmedian.dim")
def _median(median: Function, values: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    """A GPU looks at the type only if there are elements."""
    if values.numel():
        return median(values, *args)
    medians, indices = median(torch.empty(values.shape), *args)
    return medians.to(values.dtype), indices


@kernel("nansum.default")
def _sum_without_nans(total: Function, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not values.is_complex():
        return total(values, *args, **kwargs)
    wide = values.to(torch.promote_types(values.dtype, torch.complex64))
    result = torch.sum(wide.masked_fill(wide.isnan(), 0), *args or (None,))
    return result.to(kwargs.get("dtype") or values.dtype)


@kernel("_softmax.default _log_softmax.default")
def _softmax(run: Function, values: Tensor, dimension: int, gives_float: bool) -> Tensor:
    if gives_float and values.dtype == torch.float16:
        return run(values.float(), dimension, False)
    return run(values, dimension, gives_float)


@kernel("_softmax_backward_data.default _log_softmax_backward_data.default")
def _softmax_backward(run: Function, gradient: Tensor, result: Tensor, dimension: int, dtype: torch.dtype) -> Tensor:
    if gradient.dtype == torch.float32 and dtype == torch.float16:
        return run(gradient, result.float(), dimension, torch.float32).half()
    return run(gradient, result, dimension, dtype)
