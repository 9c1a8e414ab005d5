"""How far the operations' stated errors move a kernel's results, found by making those errors.

This judges the bounds, so it shares no code with them. Sums and dots have the bounds of the textbooks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from emu.checks.tolerance.views import Memory
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.sides import run_on
from emu.machine.observers.observer import Hooks
from emu.runtime.options import Options
from emu.targets import Feature
from emu.tl_interpreter.adapter import TensorHandle, combine_function, tl
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.language import Language
from emu.tl_interpreter.launch import Variant
from emu.tl_interpreter.numbers import rounded, values_of
from emu.tl_interpreter.regions import Semantic

_RUNS = 4  # all errors up, all down, and then with random signs
_ULPS = {"exp": 3, "exp2": 3, "log": 3, "log2": 3, "sqrt": 3, "rsqrt": 2, "sin": 4, "cos": 4, "erf": 16}  # OCML's
_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp32": 2.0**-24, "fp64": 2.0**-53}


def _wide(handle: TensorHandle) -> np.ndarray:
    return values_of(handle).astype(np.float64)


def _size(handle: TensorHandle) -> np.ndarray:
    return np.nan_to_num(np.abs(_wide(handle)), posinf=0)


class _ErringBuilder(Builder):
    signs: Callable[[tuple[int, ...]], Any]

    def moved(self, result: TensorHandle, roundings: Any) -> TensorHandle:
        """By the error of rounding numbers whose sizes add up to `roundings`."""
        error = self.signs(result.data.shape) * _ROUNDOFF[result.dtype.name] * roundings
        return rounded(_wide(result) + error, result.dtype)

    def __getattribute__(self, name: str) -> Any:
        operation, ulps = super().__getattribute__(name), _ULPS.get(name.removeprefix("create_"))
        if ulps is None:
            return operation
        # Triton's exp is exp2 of a rounded product.
        return lambda x: self.moved(y := operation(x), _size(y) * (2 * ulps + _size(x) * (name == "create_exp")))

    def create_fmul(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        product = super().create_fmul(left, right)
        product.attr["may fuse"] = self.options.enable_fp_fusion
        return product

    def _fused(self, total: TensorHandle, *terms: TensorHandle) -> TensorHandle:
        products = [_size(term) for term in terms if term.attr.get("may fuse")]
        return self.moved(total, sum(products) + _size(total)) if products else total

    def create_fadd(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self._fused(super().create_fadd(left, right), left, right)

    def create_fsub(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self._fused(super().create_fsub(left, right), left, right)

    def create_dot(self, a: TensorHandle, b: TensorHandle, c: TensorHandle, precision: Any, run: int) -> TensorHandle:
        result = super().create_dot(a, b, c, precision, run)
        if a.dtype.is_int():
            return result
        products = _size(a) @ _size(b)
        cut = 2.0**15 if a.dtype.is_fp32() and precision.name == "TF32" else 0  # each factor keeps 10 bits
        if a.dtype.is_fp8() and self.program.target.has(Feature.GFX950):
            cut = 7 * 2.0**11  # seven of eight products keep 13 bits of the largest
        return self.moved(result, a.data.shape[-1] * (products + _size(c)) + cut * products)

    def update(self, pointers: TensorHandle, mask: Any, combine: Any, *operands: TensorHandle) -> TensorHandle:
        def add(old: TensorHandle, new: TensorHandle) -> TensorHandle:
            return self.moved(combine(old, new), _size(old) + _size(new))

        return super().update(pointers, mask, add if operands[0].dtype.is_floating() else combine, *operands)


class _ErringSemantic(Semantic):
    def _moved(self, results: Any, source: Any, function: Any, roundings: Callable[[np.ndarray], Any]) -> Any:
        if combine_function(function) is tl.standard._sum_combine and source.dtype.is_floating():
            results[0].handle = self.builder.moved(results[0].handle, roundings(_size(source.handle)))
        return results

    def reduction(self, inputs: Any, axis: int, function: Any) -> Any:
        results = super().reduction(inputs, axis, function)
        return self._moved(results, inputs[0], function, lambda sizes: (sizes.shape[axis] - 1) * sizes.sum(axis))

    def associative_scan(self, inputs: Any, axis: int, function: Any, reverse: bool) -> Any:
        flip = (lambda x: np.flip(x, axis)) if reverse else np.asarray

        def roundings(sizes: np.ndarray) -> np.ndarray:
            return flip(np.indices(sizes.shape)[axis] * flip(sizes).cumsum(axis))

        return self._moved(super().associative_scan(inputs, axis, function, reverse), inputs[0], function, roundings)


class _ErringLanguage(Language):
    semantic_type = _ErringSemantic


class _Erring(Variant):
    def __init__(self, number: int) -> None:
        self._generator, self._signs = np.random.default_rng(number), [[1], [-1], [-1, 1]][min(number, 2)]

    def observe(self, work: Any) -> Hooks:
        return Hooks()

    def language(self, call: Any, program: Any) -> Language:
        builder = _ErringBuilder(program, call.options, call.backend.get_codegen_implementation(call.options))
        builder.signs = lambda shape: self._generator.choice(self._signs, shape)
        return _ErringLanguage(builder, call.backend.get_module_map())


def erring_runs(side: Options, launch: CapturedLaunch) -> list[Memory]:
    return [run_on(side, launch, observers=[_Erring(number)]).memory for number in range(_RUNS)]


def moves_beyond(launch: CapturedLaunch, runs: list[Memory], result: Memory) -> dict[str, np.ndarray]:
    """For each argument, the elements of `result` that are outside all that the launch and those runs gave."""
    found = {}
    for view in launch.views:
        if view.is_float:
            seen = np.array([view.of(memory).astype(np.float64) for memory in (launch.after, *runs)])
            values = view.of(result).astype(np.float64)
            is_inside = (np.fmin.reduce(seen) <= values) & (values <= np.fmax.reduce(seen))
            found[view.name] = ~(is_inside | (np.isnan(values) & np.isnan(seen).any(0)))
        else:
            seen, values = np.array([view.of(memory) for memory in (launch.after, *runs)]), view.of(result)
            found[view.name] = (values < seen.min(0)) | (values > seen.max(0))
    return found
