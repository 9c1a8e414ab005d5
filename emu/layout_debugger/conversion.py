"""Compiles a conversion, runs it on tagged elements, and sees what arrives where."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import UsageError
from emu.isa.interface import Kind
from emu.layout_debugger.conversion_kernel import AnyLayout, ConversionKernel, place_of, slots
from emu.layout_debugger.element_types import element_type
from emu.layout_debugger.following import follow
from emu.layout_debugger.page import Drawable, HeatRow, Listing, ListingLine, Page, Panel, View
from emu.layout_debugger.reading import GivenShape, amd_target, pasted, show
from emu.layout_debugger.tables import NOTHING, RegisterLayout, SharedLayout, Table, widest_move
from emu.layout_debugger.wording import describe_conversion, describe_cost
from emu.layouts.amd.banks import WORD
from emu.machine.observers.observer import Hooks
from emu.machine.observers.stops import Pause, Stop
from emu.profile.cost import summed
from emu.profile.profile import Profile
from emu.runtime.options import DEFAULT_TARGET

# Added to an element's index, so that neither zeros nor poison pass for a tag. Wide elements carry it twice.
_TAG = 0x3C000000
_MISPLACED_IN_FULL = 1000


class Conversion(Drawable):
    """What a conversion did. Instructions and barriers are those of one wave; conflicts are the workgroup's."""

    def __init__(self, kernel: ConversionKernel) -> None:
        self._kernel, profile = kernel, Profile(measures_banks=True)
        self.source, self.destination = kernel.chain[0], kernel.chain[-1]
        self.target, self.dtype = kernel.executable.target.name, kernel.element.name
        self.assembly, self.lds_bytes = kernel.assembly, kernel.lds_bytes
        self.moves = widest_move(self.source, self.destination)
        self._arrived, self._lds = self._run_on_tags(profile)
        self._costs = profile.kernels[0].costs()
        wanted = slots(self.destination).ravel()
        self._wrong = np.flatnonzero((self._arrived != wanted) & (wanted != NOTHING))
        self.verified = not len(self._wrong)
        cost = self._cost = summed(cost for index, cost in self._costs.items() if kernel.converts(index))
        self.instructions = {name: -(-times // kernel.waves) for name, times in cost.instructions.most_common()}
        self.barriers, self.assumed = cost.barriers // kernel.waves, sorted(cost.assumed)
        self.bank_conflicts, self.worst_conflict = cost.bank_conflicts, cost.worst_conflict

    def _run_on_tags(self, profile: Profile) -> tuple[Table, list[Table]]:
        """The element in each slot of the destination, and in each of LDS whenever it is about to be read."""
        kernel, size = self._kernel, self._kernel.element.size
        tags = (_TAG + np.arange(math.prod(self.source.shape), dtype=np.uint64)) * np.uint64(1 << 32 | 1)
        results, snapshots = [], []
        # A narrow element carries its tag in several runs.
        for shift in range(0, 32, 8 * size):
            values, measuring = (tags >> np.uint64(shift)).astype(kernel.unsigned), [] if shift else [profile]
            stop, taken = _snapshots(kernel)
            results.append(kernel.run(values, Hooks(stops=[stop]), *measuring))
            snapshots.append(taken)
        return self._untag(results), [self._untag(parts) for parts in zip(*snapshots, strict=True)]

    def _untag(self, parts: Sequence[NDArray[Any]]) -> Table:
        words = np.stack(parts, 1).view(np.uint32).astype(np.int64) - _TAG
        is_tag = (words == words[:, :1]).all(1) & (words[:, 0] >= 0) & (words[:, 0] < math.prod(self.source.shape))
        return np.where(is_tag, words[:, 0], NOTHING)

    @property
    def misplaced_count(self) -> int:
        """Elements that are missing from a place that should hold them."""
        return len(np.unique(slots(self.destination).ravel()[self._wrong]))

    @property
    def misplaced(self) -> list[dict[str, Any]]:
        """The first thousand of them, each with where it `belongs`, what is there `instead`, and where it `went`."""
        layout, wanted, rows = self.destination, slots(self.destination).ravel(), []
        strays = np.flatnonzero(self._arrived != wanted)
        stray_elements = self._arrived[strays]
        elements, firsts = np.unique(wanted[self._wrong], return_index=True)
        for element, slot in list(zip(elements, self._wrong[firsts].tolist(), strict=True))[:_MISPLACED_IN_FULL]:
            instead = None if self._arrived[slot] == NOTHING else list(layout._position(self._arrived[slot]))
            went = [place_of(layout, found) for found in strays[stray_elements == element].tolist()]
            row = {"element": list(layout._position(element)), "belongs": place_of(layout, slot)}
            rows.append(row | {"instead": instead, "went": went})
        return rows

    def follow(self, element: str | int | Sequence[int]) -> list[dict[str, Any]]:
        """Each `instruction` that brings the element to new `places`: real registers, or LDS addresses."""
        return follow(self._kernel, self.source._flat(element))

    def as_json(self) -> dict[str, Any]:
        names = "target dtype verified moves instructions lds_bytes barriers bank_conflicts worst_conflict assumed"
        layouts: dict[str, Any] = {"source": self.source.text, "destination": self.destination.text}
        layouts["shape"] = list(self.source.shape)
        layouts["via"] = self._kernel.chain[1].text if len(self._kernel.chain) == 3 else None
        return layouts | {name: getattr(self, name) for name in (*names.split(), "misplaced_count", "misplaced")}

    def __str__(self) -> str:
        return "\n".join(describe_conversion(self.as_json(), self._cost.moving))

    def _scratch_panels(self) -> list[Panel]:
        """LDS as it was seen. A conversion that reuses it has its rounds one below another."""
        if not self._lds or any(isinstance(layout, SharedLayout) for layout in self._kernel.chain):
            return []
        size = self._kernel.element.size
        width = self._kernel.executable.target.shared_banks * WORD // size
        rounds = np.full((0, self._lds[0].size), NOTHING)
        for held in self._lds:
            is_new = ~np.isin(held, rounds) & (held != NOTHING)
            # Waves that need no barrier fill one round at different times.
            if is_new.any() and (not len(rounds) or (rounds[-1][is_new] != NOTHING).any()):
                rounds = np.concatenate([rounds, np.full((1, held.size), NOTHING)])
            rounds[-1:, is_new] = held[is_new]
        rounds = np.pad(rounds, ((0, 0), (0, -rounds.shape[1] % width)), constant_values=NOTHING)
        table = rounds.reshape(len(rounds), -1, width) if len(rounds) else None
        return [] if table is None else [Panel("LDS", "as the compiler's own scratch was found", "shared", table, size)]

    def _page(self) -> Page:
        kernel, costs = self._kernel, sorted(self._costs.items())
        between = [layout._panel("LDS") for layout in kernel.chain[1:-1]] + self._scratch_panels()
        panels = [self.source._panel("Source"), *between, self.destination._panel("Destination")]
        wrong = np.unique(slots(self.destination).ravel()[self._wrong])
        title = f"{self.source._shape_text} {self.dtype} on {self.target}"
        view = View(title, self.source.shape, panels, str(self).splitlines(), wrong.tolist())
        statements = kernel.executable.statements
        heat = [HeatRow(str(statements[index]), cost.waiting_by_bank.tolist()) for index, cost in costs if cost.passes]
        lines = [
            ListingLine(index + 1, str(statements[index]), cost.total, describe_cost(cost.as_json(), brief=True))
            for index, cost in costs
            if kernel.converts(index)
        ]
        return Page("Layout conversion", [view], heat, [Listing("The conversion's instructions, for all waves", lines)])


def _snapshots(kernel: ConversionKernel) -> tuple[Stop, list[NDArray[Any]]]:
    """Copies LDS before the first read after any write."""
    taken: list[NDArray[Any]] = []
    writes, is_stale = kernel.in_shared_memory(Kind.STORE), False

    def look(pause: Pause) -> None:
        nonlocal is_stale
        if is_stale and pause.index not in writes:
            lds = pause.shared_memory
            taken.append(lds[: len(lds) - len(lds) % kernel.element.size].view(kernel.unsigned).copy())
        is_stale = pause.index in writes

    return Stop(writes | kernel.in_shared_memory(Kind.LOAD), look), taken


def _agreed(what: str, values: Sequence[Any]) -> Any:
    if len(given := list(dict.fromkeys(value for value in values if value))) > 1:
        raise UsageError(f"the layouts come with different {what}s: {given[0]} and {given[1]}")
    return next(iter(given), None)


def convert(
    source: Any,
    destination: Any,
    shape: GivenShape = None,
    *,
    dtype: Any = None,
    target: str | None = None,
    via: Any = None,
    assembly: str | None = None,
) -> Conversion:
    """Compiles the conversion of a tile, and runs it. Layouts are given as to `show`; one may be shared.

    dtype: f32 by default.
    target: gfx942 by default, or that of the TTGIR file that a layout is from.
    via: a shared layout to store to and load from, in place of the compiler's own way.
    assembly: runs instead of the compiler's; an edited copy of an earlier result's `assembly`.
    """
    given = [pasted(layout) for layout in ((source, destination) if via is None else (source, via, destination))]
    gpu = amd_target(target or _agreed("target", [item.target for item in given]) or DEFAULT_TARGET)
    element = element_type(dtype or _agreed("element type", [item.dtype for item in given]) or "f32")
    shape = _agreed("shape", [item.shape for item in given]) if shape is None else shape
    chain: list[AnyLayout] = [show(item, shape, dtype=element.name, target=gpu.name) for item in given]
    if via is not None and [isinstance(layout, RegisterLayout) for layout in chain] != [True, False, True]:
        raise UsageError("the layout to go via must be a shared one, between two layouts of registers")
    return Conversion(ConversionKernel(chain, element, gpu, assembly))
