"""Derives the bounds of a captured launch, for the target of each side."""

from dataclasses import replace
from functools import partial

from emu.checks.tolerance.bounds import Bounds, NoBound
from emu.checks.tolerance.views import Memory
from emu.errors import UsageError
from emu.golden.capture.launches import CapturedLaunch, Kernel
from emu.golden.capture.sources import load_function, source_of
from emu.golden.compare.sides import run_on
from emu.machine.observers.observer import Observer
from emu.runtime.options import Options, make_options
from emu.targets import TARGETS
from emu.tl_interpreter.bounds.derivation import derive


def bounds_of(launch: CapturedLaunch, first: Options | None, second: Options | None) -> tuple[Bounds, Bounds]:
    """A side that is None ran where the launch was captured."""
    _require_source(launch.kernel)
    known, found = first or second or make_options(), {}
    origin = TARGETS.get(launch.kernel.origin.target, known.target)
    targets = [side.target if side else origin for side in (first, second)]
    for target in dict.fromkeys(targets):
        side = replace(known, target=target, engine="tl", checks=frozenset())
        found[target] = derive(partial(_run, side, launch))
    return found[targets[0]], found[targets[1]]


def _run(side: Options, launch: CapturedLaunch, observer: Observer) -> Memory:
    return run_on(side, launch, observers=[observer]).memory


def _require_source(kernel: Kernel) -> None:
    if kernel.source is None:
        raise NoBound("has no Python source")
    if kernel.source.is_gluon:
        raise NoBound("is Gluon")
    if kernel.function is None:
        try:
            digest = source_of(load_function(kernel.source)).digest
        except UsageError as error:
            raise NoBound(f"has no source at hand: {error}") from None
        if digest != kernel.source.digest:
            raise NoBound("has changed since it was recorded")
