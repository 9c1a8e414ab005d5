"""Asks the tl engine for the bounds of a launch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from triton.errors import TritonError

from emu.checks.tolerance.bounds import Bounds, NoBound
from emu.checks.tolerance.views import Memory
from emu.errors import EmuError
from emu.machine.dispatch import Dispatch
from emu.machine.observers.observer import Hooks, Observer, Work
from emu.tl_interpreter.bounds.builder import BoundedBuilder, BoundedLanguage
from emu.tl_interpreter.bounds.doubts import Run
from emu.tl_interpreter.bounds.memory import BoundedAccesses
from emu.tl_interpreter.language import Language
from emu.tl_interpreter.launch import Call, Variant
from emu.tl_interpreter.program import Program

_ORDER = "uses what an atomic returns, so its results depend on the order of the atomics"


class _Derivation(Variant):
    def __init__(self, skips_roundings: bool, is_reversed: bool) -> None:
        self.bounds, self.is_reversed = Bounds(), is_reversed
        self._skips_roundings = skips_roundings
        self._builders: list[tuple[BoundedBuilder, BoundedAccesses]] = []

    def observe(self, work: Work) -> Hooks:
        if isinstance(work, Dispatch):
            raise NoBound("has inline assembly, or a library function that the tl engine lacks")
        return Hooks()

    def language(self, call: Call, program: Program) -> Language:
        plain = BoundedAccesses(program, call.options, call.backend.get_codegen_implementation(call.options))
        plain.run, plain.reverses_lanes = (
            Run(program, call.options, self.bounds, self._skips_roundings),
            self.is_reversed,
        )
        builder: Any = BoundedBuilder(plain, plain.run)
        self._builders.append((builder, plain))
        return BoundedLanguage(builder, call.backend.get_module_map())

    @property
    def may_depend_on_order(self) -> bool:
        return any(builder.uses_atomic_results and plain.has_contention for builder, plain in self._builders)


def derive(run: Callable[[Observer], Memory], skips_roundings: bool = False) -> Bounds:
    """`run` makes the launch on the tl engine, from the same memory each time, and returns what it leaves.

    With `skips_roundings`, each range also holds the result of real arithmetic, rounded as it is stored. The ranges
    of two programs then meet if they compute the same function, wherever each of them rounds.
    """
    forward = _observed(run, _Derivation(skips_roundings, is_reversed=False))
    if forward.may_depend_on_order:
        # A kernel may rely on programs starting in order.
        with suppress(NoBound):
            backward = _observed(run, _Derivation(skips_roundings, is_reversed=True))
            for storage in forward.bounds.memory:
                if _disagree(storage, forward.bounds, backward.bounds):
                    forward.bounds.lost.setdefault(storage, _ORDER)
    return forward.bounds


def _observed(run: Callable[[Observer], Memory], derivation: _Derivation) -> _Derivation:
    try:
        derivation.bounds.memory = run(derivation)
    except (EmuError, TritonError) as error:
        headline = str(error).partition("\n")[0]
        raise NoBound(f"does not run on the tl engine: {headline}") from error
    return derivation


def _disagree(storage: int, first: Bounds, second: Bounds) -> bool:
    """Whether some element is exact in both and differs, or has two ranges that do not meet."""
    offsets = np.flatnonzero(first.memory[storage] != second.memory[storage])
    cells = first.cells.get(storage), second.cells.get(storage)
    if cells[0] is None or cells[1] is None:
        return bool(len(offsets))
    dtype = cells[0].dtype
    offsets = np.unique(offsets - offsets % dtype.itemsize)
    (one, one_varies), (other, other_varies) = cells[0].read(offsets, dtype), cells[1].read(offsets, dtype)
    return not (one_varies & other_varies & one.meets(other)).all()
