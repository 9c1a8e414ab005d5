"""Runs a case on the device, and holds each result against a fake `cuda` tensor and against the CPU's values."""

import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import emu
from tools.torch_device.cases import Call, Case

_WIDER = {torch.float16: torch.float64, torch.bfloat16: torch.float64, torch.complex32: torch.complex128}
# In units of the type's epsilon times the largest value of the result. One rounding makes 0.5.
TOLERANCE = 2
_FLOAT32_NOISE = 1e-5  # what `assert_close` allows around zero in the type that a GPU computes in


@dataclass
class Outcome:
    calls: int = 0
    without_fake: int = 0  # torch cannot run the call on fake tensors
    without_values: int = 0  # the values are random or unset, or the CPU cannot give them
    faults: dict[str, str] = field(default_factory=dict)  # the first of each kind

    def note(self, kind: str, message: object) -> None:
        self.faults.setdefault(kind, str(message).strip().partition("\n")[0][:200])


class Outline(NamedTuple):
    device: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _outline(tensor: Tensor) -> Outline:
    """The stride of a dimension of one element means nothing, nor do those of an empty tensor."""
    has_strides = tensor.layout == torch.strided and tensor.numel()
    strides = (
        [step if size > 1 else 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
        if has_strides
        else []
    )
    return Outline(tensor.device.type, tensor.dtype, tuple(tensor.shape), tuple(strides))


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _mapped(call: Call, convert: Callable[[Any], Any]) -> Call:
    """An argument that is given twice stays one object."""
    converted: dict[int, Any] = {}

    def once(value: Any) -> Any:
        if id(value) not in converted:
            converted[id(value)] = convert(value)
        return converted[id(value)]

    def is_leaf(value: Any) -> bool:
        return isinstance(value, torch.Size)

    return Call(call.function, *tree_map(once, (call.args, call.kwargs), is_leaf=is_leaf))


def _names_cuda(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _host_copy(value: Any) -> Any:
    """For the reference: half-precision types become double, and the whole storage is copied, for `as_strided`."""
    if not isinstance(value, Tensor):
        return "cpu" if _names_cuda(value) else _WIDER.get(value, value) if isinstance(value, torch.dtype) else value
    dtype, copy = _WIDER.get(value.dtype, value.dtype), value.detach()
    if copy.layout == torch.strided and not copy.is_conj():
        whole = copy.as_strided([copy.untyped_storage().nbytes() // copy.element_size()], [1], 0)
        copy = whole.to("cpu", dtype, copy=True).as_strided(copy.shape, copy.stride(), copy.storage_offset())
    else:
        copy = copy.to("cpu", dtype, copy=True)
    return copy.requires_grad_(value.requires_grad)


def _gradients(call: Call, results: list[Tensor]) -> list[Tensor]:
    inputs = [tensor for tensor in _tensors((call.args, call.kwargs)) if tensor.requires_grad]
    outputs = [result for result in results if result.requires_grad and result.layout == torch.strided]
    if not (inputs and outputs):
        return []
    # Unequal, and exact in every type.
    weights = [(1 + torch.arange(each.numel()) % 5).view(each.shape).div(4).to(each) for each in outputs]
    gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return _tensors(gradients)


class Observation(NamedTuple):
    """What is kept of a call, to be judged once the device is gone."""

    call: Call
    on_host: Call
    input_outlines: dict[int, Outline]
    outlines: list[Outline]
    results: list[Tensor]
    gradients: list[Tensor]


def _has_gradients_on_host(call: Call) -> bool:
    """Some have none for our weights, as those that depend on the phase of a singular vector."""
    try:
        _gradients(call, _tensors(call.function(*call.args, **call.kwargs)))
    except RuntimeError as error:
        return isinstance(error, NotImplementedError)
    return True


def _observe(case: Case, call: Call, outcome: Outcome) -> Observation | None:
    on_host = _mapped(call, _host_copy)
    input_outlines = {id(tensor): _outline(tensor) for tensor in _tensors((call.args, call.kwargs))}
    try:
        with warnings.catch_warnings(action="error", category=emu.FindingWarning):  # a GPU takes all these calls
            results = _tensors(call.function(*call.args, **call.kwargs))
    except Exception as error:
        outcome.note("fails", error)
        return None
    gradients = []
    try:
        gradients = _gradients(call, results) if case.has_gradients else []
    except Exception as error:
        if _has_gradients_on_host(on_host):
            outcome.note("backward fails", error)
    values = [result.detach().cpu() for result in results]
    return Observation(call, on_host, input_outlines, list(map(_outline, results)), values, gradients)


def _fake_outlines(seen: Observation) -> list[Outline]:
    def fake(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        outline = seen.input_outlines[id(value)]
        return torch.empty_strided(outline.shape, value.stride(), dtype=outline.dtype, device=outline.device)

    with FakeTensorMode(allow_fallback_kernels=False), torch.no_grad():
        call = _mapped(seen.call, fake)
        return list(map(_outline, _tensors(call.function(*call.args, **call.kwargs))))


def _compare_outlines(seen: Observation, outcome: Outcome) -> None:
    try:
        expected = _fake_outlines(seen)
    except Exception:
        outcome.without_fake += 1
        # The device is still known: that of the inputs, unless the call names another.
        places = {outline.device for outline in seen.input_outlines.values()}
        if "cuda" in places and "cpu" not in str(seen.call.kwargs.get("device")):
            expected = [outline._replace(device="cuda") for outline in seen.outlines]
        else:
            return
    if len(expected) != len(seen.outlines):
        outcome.note("shape", f"{len(seen.outlines)} results in place of {len(expected)}")
    for index, (got, wanted) in enumerate(zip(seen.outlines, expected, strict=False)):
        for kind, ours, theirs in zip(Outline._fields, got, wanted, strict=True):
            if ours != theirs:
                outcome.note(kind, f"result {index} has {ours} in place of {theirs}")
                break


class _Draws(TorchDispatchMode):
    has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state()
        results = func(*args, **kwargs or {})
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return results


def _is_random(call: Call) -> bool:
    with _Draws() as draws:
        call.function(*call.args, **call.kwargs)
    return draws.has_drawn


def _difference(got: Tensor, expected: Tensor, is_half: bool) -> str | None:
    if got.shape != expected.shape:
        return None  # that is for the fake tensors to judge
    got, expected = got.detach().to_dense(), expected.detach().to_dense()
    tolerances = {}
    if is_half and (got.is_floating_point() or got.is_complex()):
        expected = expected.to(got.dtype).to(torch.complex128 if got.is_complex() else torch.float64)
        largest = expected.abs().nan_to_num(0, 0).max().item() if expected.numel() else 0
        kind = torch.finfo(got.dtype if got.dtype in _WIDER else torch.float16)
        got, tolerances = (
            got.to(expected.dtype),
            {"rtol": 0, "atol": max(TOLERANCE * kind.eps * largest, _FLOAT32_NOISE)},
        )
    try:
        torch.testing.assert_close(got, expected, equal_nan=True, check_dtype=False, **tolerances)
    except AssertionError as error:
        return " ".join(str(error).partition("\n")[2].split())
    return None


class _RoundingEachOperator(TorchDispatchMode):
    """The best that a GPU can do for a function made of several operators: each is exact, and is then rounded."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._real = torch.float16 if dtype == torch.complex32 else dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **kwargs or {})
        for result in [] if func.is_view else _tensors(results):
            if result.dtype in _WIDER.values() and result.layout == torch.strided and 0 not in result.stride():
                parts = torch.view_as_real(result) if result.is_complex() else result
                parts.copy_(parts.to(self._real))
        return results


def _differences(case: Case, seen: Observation) -> dict[tuple[str, int], str]:
    """By the kind of tensor, and its place among those."""
    call = _mapped(seen.on_host, _host_copy)
    results = _tensors(call.function(*call.args, **call.kwargs))
    gradients = _gradients(call, results) if seen.gradients else []
    return {
        (kind, index): difference
        for kind, ours, theirs in (("values", seen.results, results), ("gradients", seen.gradients, gradients))
        for index, (got, expected) in enumerate(zip(ours, theirs, strict=False))
        if (difference := _difference(got, expected, case.dtype in _WIDER))
    }


def _compare_values(case: Case, seen: Observation, outcome: Outcome) -> None:
    try:
        differences = _differences(case, seen)
    except Exception:
        outcome.without_values += 1
        return
    if differences and _is_random(_mapped(seen.on_host, _host_copy)):
        outcome.without_values += 1
        return
    if differences and case.dtype in _WIDER:
        with _RoundingEachOperator(case.dtype):
            stepwise = _differences(case, seen)
        differences = {tensor: stepwise[tensor] for tensor in differences if tensor in stepwise}
    for (kind, _), difference in differences.items():
        outcome.note(kind, difference)


def compare(case: Case, target: str, samples: int | None, seed: int) -> Outcome:
    outcome = Outcome()
    with emu.device(target, check="device"):
        torch.manual_seed(seed)
        try:
            calls = list(case.calls())
        except Exception as error:
            outcome.note("inputs fail", error)
            return outcome
        if samples is not None and samples < len(calls):
            calls = random.Random(f"{seed} {case}").sample(calls, samples)
        observations = [_observe(case, call, outcome) for call in calls]
    outcome.calls = len(calls)
    for seen in filter(None, observations):
        _compare_outlines(seen, outcome)
        if case.has_defined_values:
            _compare_values(case, seen, outcome)
        else:
            outcome.without_values += 1
    return outcome
