"""The common distributions, with a GPU's numbers for a seed: a seeded test then has the inputs that it was tuned on.

The formulas are those of ATen/native/cuda/DistributionTemplates.h and Randperm.cu.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload

from emu.native import philox
from emu.runtime.torch.operators import curand
from emu.runtime.torch.operators.registry import Function, overloads
from emu.runtime.torch.randomness import WORDS_PER_CALL, DeviceGenerator, generator_for

_MADE_OF_FILLS = frozenset(
    overloads(
        "rand randn randint rand_like randn_like randint_like normal.float_float normal.float_float_out "
        "bernoulli.default bernoulli.p randperm.default randperm.generator randperm.out"
    )
)
_COMPOSITE_KEYS = (DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeExplicitAutogradNonFunctional)
_CHECKED_BY_CPU = frozenset(overloads("bernoulli_.Tensor bernoulli.out randperm.generator_out"))
_LEAST_LONG_RANGE = 1 << 28
_SPARE_GENERATOR = torch.Generator()


def _in_memory_order(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else tensor.permute(sorted(range(tensor.dim()), key=tensor.stride)[::-1])


def _fill(
    result: Tensor, generator: DeviceGenerator, source: curand.Source, transform: Callable[[curand.Array], Tensor]
) -> None:
    ordered = _in_memory_order(result)
    dense = ordered if ordered.is_contiguous() else torch.empty(ordered.shape, dtype=result.dtype)
    elements, start = dense.view(-1), 0
    for numbers in curand.draw(generator, source, result.numel()):
        elements[start : start + len(numbers)] = transform(numbers)
        start += len(numbers)
    if dense is not ordered:
        ordered.copy_(dense)


def _uniform_source(result: Tensor) -> curand.Source:
    return curand.UNIFORM_DOUBLES if result.dtype == torch.float64 else curand.UNIFORM


def _stretched(numbers: curand.Array, factor: float, addend: float) -> Tensor:
    """Rounds once, as a GPU's fused multiply-add does."""
    values = torch.from_numpy(numbers)
    if (factor, addend) == (1, 0):
        return values
    factor, addend = numbers.dtype.type(factor).item(), numbers.dtype.type(addend).item()
    return values.double().mul_(factor).add_(addend).to(values.dtype)


def _uniform(generator: DeviceGenerator, result: Tensor, start: float = 0.0, end: float = 1.0) -> None:
    parts = torch.view_as_real(result) if result.is_complex() else result
    low, high = torch.tensor([start, end], dtype=parts.dtype)

    def transform(numbers: curand.Array) -> Tensor:
        values = _stretched(numbers, (high - low).item(), low.item()).to(parts.dtype)
        return values.masked_fill_(values == high, low)

    _fill(parts, generator, _uniform_source(parts), transform)


def _normal(generator: DeviceGenerator, result: Tensor, mean: float = 0.0, deviation: float = 1.0) -> None:
    if result.is_complex():
        result, deviation = torch.view_as_real(result), deviation / math.sqrt(2)
    source = curand.NORMAL_DOUBLES if result.dtype == torch.float64 else curand.NORMAL
    _fill(result, generator, source, partial(_stretched, factor=deviation, addend=mean))


def _exponential(generator: DeviceGenerator, result: Tensor, rate: float = 1.0) -> None:
    def transform(numbers: curand.Array) -> Tensor:
        least = np.finfo(numbers.dtype).eps / 2
        return torch.from_numpy(np.where(numbers >= 1 - least, -least, np.log(numbers)) * (-1 / rate))

    _fill(result, generator, _uniform_source(result), transform)


def _bernoulli(generator: DeviceGenerator, result: Tensor, chance: float = 0.5) -> None:
    _fill(result, generator, _uniform_source(result), lambda numbers: torch.from_numpy(numbers < chance))


def _bernoulli_by_element(generator: DeviceGenerator, result: Tensor, chances: Tensor) -> None:
    """Here a thread fills four neighbours."""
    count = result.numel()
    words = philox.words_at(*generator.reserve(10), -(-count // 4))
    numbers = torch.from_numpy(curand.UNIFORM.convert(words, 4).T.reshape(-1)[:count]).view(result.shape)
    result.copy_(numbers <= chances.to(torch.float64 if result.dtype == torch.float64 else torch.float32))


def _integers(generator: DeviceGenerator, result: Tensor, start: int, end: int) -> None:
    def transform(words: curand.Array) -> Tensor:
        return torch.from_numpy((words % (end - start)).astype(np.int64) + start)

    _fill(result, generator, curand.LONG_WORDS if end - start >= _LEAST_LONG_RANGE else curand.WORDS, transform)


def _permutation(generator: DeviceGenerator, result: Tensor) -> None:
    """Sorts by random keys, which are just long enough to be distinct nine times in ten, and shuffles any ties."""
    count = result.numel()
    bits = min(64, math.ceil(math.log2(count - (6 * count**2 + 1) / (12 * math.log(0.9)))))
    words = np.concatenate(list(curand.draw(generator, curand.LONG_WORDS, count)))
    keys = (words % (2 ** (32 if bits <= 32 else 64) - 1)) & (2**bits - 1)
    order = np.argsort(keys)
    ordered = keys[order]
    firsts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sizes = np.diff(firsts, append=count)
    seed, position = generator.reserve(count)
    for first, size in zip(firsts[sizes > 1], sizes[sizes > 1], strict=True):
        order[first : first + size].sort()  # as a stable sort leaves them, which would take several times as long
        for step, last in enumerate(range(size - 1, 0, -1)):
            call, word = divmod(step, WORDS_PER_CALL)
            other = philox.words_at(seed, position + call, int(first) + 1)[word, first] % (last + 1)
            order[[first + last, first + other]] = order[[first + other, first + last]]
    result.copy_(torch.from_numpy(order))


_FILLS_BY_NAME: dict[str, Function] = {
    "uniform_.default": _uniform,
    "normal_.default": _normal,
    "exponential_.default": _exponential,
    "bernoulli_.float": _bernoulli,
    "random_.from": _integers,
    "random_.to": lambda generator, result, end: _integers(generator, result, 0, end),
}
_FILLS = {operator: fill for name, fill in _FILLS_BY_NAME.items() for operator in overloads(name)}


def _is_covered(operator: OpOverload, result: Tensor, parameters: tuple[Any, ...]) -> bool:
    if result.layout != torch.strided or result.is_nested or not result.numel() or None in parameters:
        return False
    if 0 in result.stride():
        return False  # torch refuses it, unless its elements are distinct
    # torch narrows a range of integers whose ends the type cannot hold.
    has_rounded_ends = operator.overloadpacket is torch.ops.aten.random_ and result.is_floating_point()
    return not has_rounded_ends or max(map(abs, parameters)) <= 2 / torch.finfo(result.dtype).eps


def _run_fill(operator: OpOverload, otherwise: Function, result: Tensor, *parameters: Any, **kwargs: Any) -> Tensor:
    generator = generator_for(kwargs.get("generator"))
    if generator is None or not _is_covered(operator, result, parameters):
        return otherwise(result, *parameters, **kwargs)
    operator(result.new_empty(1), *parameters, generator=_SPARE_GENERATOR)  # for torch's checks of the arguments
    _FILLS[operator](generator, result, *parameters)
    return result


def _run_checked_by_cpu(operator: OpOverload, otherwise: Function, *args: Any, **kwargs: Any) -> Tensor:
    """For those whose checks need the whole tensor. The CPU's numbers are then overwritten."""
    generator = generator_for(kwargs.get("generator"))
    if generator is None:
        return otherwise(*args, **kwargs)
    chances = args[-1].clone() if isinstance(args[-1], Tensor) else None  # the result may take their place
    result = operator(*args, **kwargs | {"generator": _SPARE_GENERATOR})
    if result.numel() and chances is not None:
        _bernoulli_by_element(generator, result, chances)
    elif result.numel():
        _permutation(generator, result)
    return result


def adapted(operator: OpOverload, otherwise: Function) -> Function:
    if operator in _FILLS:
        return partial(_run_fill, operator, otherwise)
    if operator in _CHECKED_BY_CPU:
        return partial(_run_checked_by_cpu, operator, otherwise)
    return otherwise


def made_of_fills(operator: OpOverload) -> Function | None:
    """For an operator that torch makes of an empty tensor and one of those above, what takes it apart."""
    keys = filter(operator.has_kernel_for_dispatch_key, _COMPOSITE_KEYS) if operator in _MADE_OF_FILLS else ()
    return next((partial(operator._op_dk, key) for key in keys), None)
