"""Breakpoints in compiled kernels, and a stopped wave as its callback sees it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import UsageError
from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, INSTRUCTION_BYTES
from emu.isa.amdgcn.parse.syntax import Operand, parse_operand
from emu.isa.source import SourceLine
from emu.isa.wave import EXEC, SGPR_COUNT
from emu.layout_debugger.element_types import element_type
from emu.layout_debugger.reading import GivenShape, show
from emu.layout_debugger.tables import NOTHING, RegisterLayout, SharedLayout
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.observers.stops import Pause, Stop
from emu.machine.scheduler import Schedule
from emu.notices import notify_once
from emu.runtime.active import inspecting

_LINE = re.compile(r"(.+\.py):(\d+)")
_VECTOR_RANGE = re.compile(r"([va])(?:(\d+)|\[(\d+):(\d+)\])")


class Wave:
    """A wave that is about to run `instruction`. It can be used only inside the callback, and gives copies."""

    def __init__(self, pause: Pause) -> None:
        self._current: Pause | None = pause
        self.kernel, self.number = pause.dispatch.name, pause.number
        self.program_id = pause.dispatch.program_id(pause.block.header.index)

    @property
    def _pause(self) -> Pause:
        if self._current is None:
            raise UsageError("this wave has moved on; read it inside the callback")
        return self._current

    @property
    def _executable(self) -> Executable:
        return self._pause.dispatch.executable

    @property
    def instruction(self) -> str:
        return str(self._executable.trace_back(self._pause.index)[0])

    @property
    def line(self) -> str | None:
        """As `file.py:LINE`."""
        return next(map(str, self._executable.trace_back(self._pause.index)[0].chain), None)

    @property
    def operands(self) -> list[str]:
        """The vector registers that the instruction names, in order, such as "v[4:7]"."""
        return [
            f"{item.bank}{item.index}"
            if item.count == 1
            else f"{item.bank}[{item.index}:{item.index + item.count - 1}]"
            for item in self._executable.operands(self._pause.index)
            if item.bank in ("v", "a")
        ]

    @property
    def active(self) -> NDArray[np.bool_]:
        """EXEC, with a flag for each lane."""
        mask = self._pause.block.scalars[self._pause.place, EXEC : EXEC + 2].view(np.uint8)
        return np.unpackbits(mask, bitorder="little")[: self._executable.target.wave_size].astype(bool)

    def step(self) -> bool:
        """Runs the instruction. At a barrier or the kernel's end it runs nothing, and gives False."""
        return self._pause.step()

    def read(self, registers: str, dtype: Any = "u32") -> NDArray[Any]:
        """Of "v4", "a[0:15]" or "v1,v[6:7]": [lane, element]. Of "s[2:3]", "vcc" and the like: [element]."""
        parts = [self._words(name.strip()) for name in registers.split(",")]
        element = element_type(dtype)
        if len({part.ndim for part in parts}) > 1:
            raise UsageError(f"{registers} mixes scalar and vector registers")
        words = np.ascontiguousarray(np.concatenate(parts, -1))
        if words.shape[-1] * 4 % element.size:
            raise UsageError(f"{registers} cannot be cut into elements of {element.name}")
        return words.view(element.numpy)

    def _words(self, name: str) -> NDArray[np.uint32]:
        executable, block, place = self._executable, self._pause.block, self._pause.place
        # On gfx1250 a wave has more registers than its instructions can spell.
        if match := _VECTOR_RANGE.fullmatch(name):
            first, last = int(match[2] or match[3]), int(match[2] or match[4])
            banks = np.split(block.vectors[place, : executable.visible_registers], [executable.first_accumulator])
            bank = banks[match[1] == "a"]
            if not first <= last < len(bank):
                raise UsageError(f"{self.kernel} has {len(bank)} {match[1]} registers, so there is no {name}")
            return bank[first : last + 1].T
        operand = parse_operand(name) or Operand()
        if operand.bank != "s" or (name[0] == "s" and name != "scc" and operand.index >= SGPR_COUNT):
            raise UsageError(f"{name!r} names no register; write v4, v[4:7], a0, s[2:3], vcc or the like")
        return block.scalars[place, operand.index :][: operand.count]

    def lds(self, dtype: Any = "u8") -> NDArray[Any]:
        """All of the workgroup's LDS."""
        contents, element = self._pause.block.lds(self._pause.place), element_type(dtype)
        return contents[: len(contents) - len(contents) % element.size].view(element.numpy).copy()

    def tile(self, layout: Any, at: str | int, shape: GivenShape = None, *, dtype: Any = "f32") -> NDArray[Any]:
        """The tile that `layout` makes of the registers named by `at`, or of LDS from the byte `at`.

        From registers it is a masked array, in which this wave's elements show.
        """
        element = element_type(dtype)
        if not isinstance(layout, RegisterLayout | SharedLayout):
            layout = show(layout, shape, dtype=dtype, target=self._executable.target.name)
        if isinstance(at, str) != isinstance(layout, RegisterLayout):
            raise UsageError("a layout of registers is read at their names, and a shared one at a byte of LDS")
        if isinstance(at, str):
            return self._register_tile(layout, self.read(at, dtype))
        contents, size = self.lds()[at:], len(layout.elements) * element.size
        if at < 0 or len(contents) < size:
            raise UsageError(f"{size} bytes from byte {at} do not lie within the {len(self.lds())} bytes of LDS")
        return contents[:size].view(element.numpy)[layout.offset]

    def _register_tile(self, layout: Any, values: NDArray[Any]) -> NDArray[Any]:
        # A layout for fewer waves repeats, as a matrix instruction's does for each.
        elements = layout.elements[self.number % len(layout.elements)]
        if layout._packed_bits not in (0, 8 * values.itemsize):
            raise UsageError(f"{layout.text} has elements of {layout._packed_bits} bits, not {8 * values.itemsize}")
        elements = elements if layout._packed_bits else elements[:, layout._unrepeated]
        spare = values.shape[-1] - elements.shape[1]
        if values.shape[:-1] != elements.shape[:1] or not 0 <= spare * values.itemsize < 4:
            raise UsageError(
                f"the layout has {elements.shape[1]} elements in each of {len(elements)} lanes, "
                f"but the registers hold {' x '.join(map(str, values.shape[::-1]))}"
            )
        tile, is_held = np.ma.masked_all(layout.shape, values.dtype), elements != NOTHING
        tile[np.unravel_index(elements[is_held], layout.shape)] = values[:, : elements.shape[1]][is_held]
        return tile


def _is_at(line: SourceLine, path: str, number: int) -> bool:
    is_same_file = line.path == os.path.abspath(path) or (os.sep + line.path).endswith(os.sep + os.path.normpath(path))
    return line.number == number and is_same_file


def _statements_at(where: str, executable: Executable) -> frozenset[int]:
    statements = executable.statements
    if not (line := _LINE.fullmatch(where)):
        pattern = where.replace("[", "[[]")
        names = ((item.mnemonic, item.mnemonic.removesuffix("_e32"), str(item)) for item in statements)
        return frozenset(n for n, spellings in enumerate(names) if any(fnmatchcase(s, pattern) for s in spellings))
    # The compiler scatters a line. It stops once in each stretch of code that has no jump into or out of it.
    starts = {(address - CODE_ADDRESS) // INSTRUCTION_BYTES for address in _jump_targets(executable)}
    chosen, has_stopped = set(), False
    for index, statement in enumerate(statements):
        has_stopped &= index not in starts and "branch" not in statements[index - 1].mnemonic
        if not has_stopped and any(_is_at(frame, line[1], int(line[2])) for frame in statement.chain):
            chosen.add(index)
            has_stopped = True
    return frozenset(chosen)


def _jump_targets(executable: Executable) -> list[int]:
    named = {item.operands for item in executable.statements if "branch" in item.mnemonic}
    return [address for name, address in executable.assembly.symbols.items() if name in named]


@contextmanager
def break_at(where: str, callback: Callable[[Wave], object]) -> Iterator[None]:
    """Inside the `with` block, each wave that gets to `where` is given to `callback` before it goes on.

    where: "file.py:LINE", or an instruction, with * for any text: "ds_read_b128", "v_mfma*".
    """
    if not (isinstance(where, str) and callable(callback)):
        raise UsageError('break_at takes a place such as "kernel.py:12" or "v_mfma*", and a function of a wave')
    hits = 0

    def on_pause(pause: Pause) -> None:
        nonlocal hits
        hits += 1
        wave = Wave(pause)
        try:
            callback(wave)
        finally:
            wave._current = None

    def inspect(dispatch: Dispatch, schedule: Schedule) -> tuple[Schedule, None]:
        stop = Stop(_statements_at(where, dispatch.executable), on_pause)
        return replace(schedule, stops=(*schedule.stops, stop)) if stop.indices else schedule, None

    with inspecting(inspect):
        yield
    if not hits:
        notify_once(f"no wave got to the breakpoint at {where}; the compiler may have left no code there")
