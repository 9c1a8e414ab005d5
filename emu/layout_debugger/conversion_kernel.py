"""A kernel that does one conversion and nothing else, and a way to run it on any contents.

Every register of every lane is loaded from, and stored to, a place of its own. So a result does not lean on the
compiler's indexing, and each copy of a repeated element is seen.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.compiler.isolation import Refusal
from emu.compiler.layout_algebra import compile_ttgir, type_text
from emu.compiler.releases import keeps_repeated_registers
from emu.errors import UnsupportedError, UsageError
from emu.isa.instruction_sets import load_code
from emu.isa.interface import WINDOW_BITS, Kind, Shuffle, Space
from emu.layout_debugger.element_types import ElementType
from emu.layout_debugger.tables import RegisterLayout, SharedLayout, Table
from emu.machine.dispatch import Dispatch, Schedule, TensorArgument
from emu.machine.executable import Executable
from emu.machine.memory.address_space import Addresses, fixed_allocation
from emu.machine.observers.observer import Hooks, Observer
from emu.machine.observers.stops import Pause, Stop
from emu.machine.run import Run
from emu.targets import Target

AnyLayout = RegisterLayout | SharedLayout

_BUDGET = 10_000_000
_MOST_REGISTERS = 1024
_CAST = "builtin.unrealized_conversion_cast"


def _registers(layout: RegisterLayout) -> Table:
    """Those that compiled code has."""
    return np.arange(layout.elements.shape[2]) if keeps_repeated_registers() else layout._unrepeated


def slots(layout: AnyLayout) -> Table:
    """The element in each place that the kernel reads or writes."""
    return layout.elements if isinstance(layout, SharedLayout) else layout.elements[..., _registers(layout)]


def place_of(layout: AnyLayout, slot: int) -> dict[str, int]:
    if isinstance(layout, SharedLayout):
        return layout._place(slot)
    registers = _registers(layout)
    thread, register = divmod(slot, len(registers))
    wave, lane = divmod(thread, layout.elements.shape[1])
    return {"wave": wave, "lane": lane, "register": int(registers[register])}


def _count_waves(chain: Sequence[AnyLayout], target: Target) -> int:
    shapes = [layout.elements.shape for layout in chain if isinstance(layout, RegisterLayout)]
    if not shapes:
        raise UsageError("both layouts are shared; a conversion needs registers on one side at least")
    if (waves := shapes[0][0]) != shapes[-1][0]:
        raise UsageError(f"the source is for {waves} waves (warps), but the destination for {shapes[-1][0]}")
    if waves * target.wave_size > target.max_threads:
        raise UsageError(f"{waves} waves are too many: a workgroup has at most {target.max_threads} threads")
    if (most := max(shape[2] for shape in shapes)) > _MOST_REGISTERS:
        raise UnsupportedError(f"a lane would hold {most:,} elements; at most {_MOST_REGISTERS:,} can be converted")
    return waves


def _pointers(name: str, layout: RegisterLayout, element: str) -> tuple[list[str], str, str]:
    """The lines that make `%name_at`, its type, and the type of what it points to."""
    waves, lanes, registers = shape = slots(layout).shape
    flat = f"#ttg.blocked<{{sizePerThread=[{registers}], threadsPerWarp=[{lanes}], warpsPerCTA=[{waves}], order=[0]}}>"
    size, pointer = math.prod(shape), f"!tt.ptr<{element}>"
    indices, pointers, values = (type_text(flat, (size,), item) for item in ("i32", pointer, element))
    lines = [
        f"%{name}_index = tt.make_range {{start = 0 : i32, end = {size} : i32}} : {indices}",
        f"%{name}_base = tt.splat %{name} : {pointer} -> {pointers}",
        f"%{name}_at = tt.addptr %{name}_base, %{name}_index : {pointers}, {indices}",
    ]
    return lines, pointers, values


def _body(chain: Sequence[AnyLayout], element: str) -> Iterator[str]:
    types, last = [type_text(layout.text, layout.shape, element) for layout in chain], len(chain) - 1
    for step, layout in enumerate(chain):
        if isinstance(layout, SharedLayout):
            yield f"%x{step} = ttg.local_alloc : () -> {types[step]}"
            if step:
                yield f"ttg.local_store %x{step - 1}, %x{step} : {types[step - 1]} -> {types[step]}"
        elif step:
            verb = "local_load" if isinstance(chain[step - 1], SharedLayout) else "convert_layout"
            yield f"%x{step} = ttg.{verb} %x{step - 1} : {types[step - 1]} -> {types[step]}"
        else:
            lines, pointers, values = _pointers("in", layout, element)
            yield from (*lines, f"%in_values = tt.load %in_at : {pointers}")
            yield f"%x0 = {_CAST} %in_values : {values} to {types[0]}"
    if isinstance(chain[last], RegisterLayout):
        lines, pointers, values = _pointers("out", chain[last], element)  # type: ignore[arg-type]
        yield from (*lines, f"%out_values = {_CAST} %x{last} : {types[last]} to {values}")
        yield f"tt.store %out_at, %out_values : {pointers}"


class ConversionKernel:
    """`chain` is the source, perhaps a shared layout to pass through, and the destination."""

    def __init__(self, chain: Sequence[AnyLayout], element: ElementType, target: Target, assembly: str | None) -> None:
        self.chain, self.element, self.waves = chain, element, _count_waves(chain, target)
        self.unsigned = np.dtype(f"u{element.size}")
        pointer = f"!tt.ptr<{element.ttgir}> {{tt.divisibility = 16 : i32}}"
        self._lines = [
            f'module attributes {{"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = {self.waves} : i32, '
            f'ttg.target = "hip:{target.name}", "ttg.threads-per-warp" = {target.wave_size} : i32}} {{',
            f"tt.func public @convert(%in: {pointer}, %out: {pointer}) {{",
            *_body(chain, element.ttgir),
            "tt.return } }",
        ]
        try:
            compiled = compile_ttgir("\n".join(self._lines), target)
        except Refusal as refusal:
            raise UsageError(f"Triton cannot compile this conversion for {target.name}: {refusal}") from None
        if compiled.lds_bytes > target.shared_bytes:
            raise UsageError(
                f"this needs {compiled.lds_bytes:,} bytes of LDS; {target.name} has {target.shared_bytes:,}"
            )
        self.assembly, self.lds_bytes = compiled.assembly if assembly is None else assembly, compiled.lds_bytes
        self.executable = Executable(load_code(self.assembly, target))

    def converts(self, index: int) -> bool:
        """Whether the statement is part of the conversion, and not of loading its input or storing its result."""
        declaration, (statement, _) = self.executable.declaration(index), self.executable.code.locate(index)
        if declaration.is_shared_only or declaration.shuffle is Shuffle.LANES or declaration.kind is Kind.BARRIER:
            return True
        if Space.GLOBAL in declaration.spaces and not declaration.is_uniform:
            return False
        if declaration.kind in (Kind.WAIT, Kind.NO_OP, Kind.END) or not statement.chain:
            return False
        line = "".join(self._lines[statement.chain[0].number - 1 :][:1])
        # The compiler books the last shuffling of registers to the store that wants them side by side.
        is_shuffle = line.startswith("tt.store") and index in self._handling_elements
        return is_shuffle or "ttg.convert_layout" in line or "ttg.local_" in line

    @cached_property
    def _handling_elements(self) -> set[int]:
        """The statements that read registers with the tile's elements in them. A conversion has no loops."""
        holding, statements = set[tuple[str, int, str]](), set()
        for index in range(len(self.executable.statements)):
            instruction = self.executable.describe(index)
            written = {half for registers in instruction.writes if registers.is_per_lane for half in registers.halves()}
            if any(registers.halves() & holding for registers in instruction.reads):
                statements.add(index)
            if index in statements or instruction.declaration.kind is Kind.LOAD:
                holding |= written
            else:
                holding -= written
        return statements

    def in_shared_memory(self, *kinds: Kind) -> frozenset[int]:
        return self.executable.select(lambda declaration: declaration.is_shared_only and declaration.kind in kinds)

    def run(self, values: NDArray[Any], *observers: Observer) -> NDArray[Any]:
        """From a value for each element of the tile, to what each slot of the destination holds."""
        source, destination = self.chain[0], self.chain[-1]
        given, result = values[slots(source)].ravel(), np.zeros(slots(destination).size, self.unsigned)
        is_filled = False

        def fill(pause: Pause) -> None:
            nonlocal is_filled
            if not is_filled:
                pause.shared_memory[: given.nbytes], is_filled = given.view(np.uint8), True

        def empty(pause: Pause) -> None:
            result.view(np.uint8)[:] = pause.shared_memory[: result.nbytes]

        ends = []
        if isinstance(source, SharedLayout):
            ends.append(Stop(self.in_shared_memory(*Kind), fill))
        if isinstance(destination, SharedLayout):
            ends.append(Stop(self.executable.select(lambda declaration: declaration.kind is Kind.END), empty))
        tensors = [self._tensor("in", 16, given), self._tensor("out", 18, result)]
        dispatch = Dispatch(
            executable=self.executable,
            grid=(1, 1, 1),
            wave_count=self.waves,
            shared_bytes=self.lds_bytes,
            arguments=[address.to_bytes(8, "little") for address in (tensors[0].address, tensors[1].address, 0, 0)],
            tensors=tensors,
        )
        schedule = Schedule(0, 1, _BUDGET, addresses=Addresses(tensor.allocation for tensor in tensors))
        if failure := Run(dispatch, schedule, [Hooks(stops=ends), *observers]).finish().failure:
            raise failure
        return result

    def _tensor(self, name: str, window: int, contents: NDArray[Any]) -> TensorArgument:
        address = window << WINDOW_BITS
        return TensorArgument(name, fixed_allocation(address, contents), address, contents.nbytes, self.element.size)
