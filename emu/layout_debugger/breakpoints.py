"""Breakpoints in compiled kernels, and a stopped wave as its callback sees it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import UsageError
from emu.isa.interface import Kind, SourceLine
from emu.layout_debugger.element_types import element_type
from emu.layout_debugger.reading import GivenShape, show, with_waves
from emu.layout_debugger.tables import NOTHING, RegisterLayout, SharedLayout
from emu.machine.executable import Executable
from emu.machine.observers.observer import Hooks, Work
from emu.machine.observers.stops import Pause, Stop
from emu.notices import notify_once
from emu.runtime.active import observing

_LINE = re.compile(r"(.+\.py):(\d+)")


class Wave:
    """A wave that is about to run `instruction`. It can be used only inside the callback, and gives copies."""

    def __init__(self, pause: Pause) -> None:
        self._current: Pause | None = pause
        self.kernel, self.number = pause.dispatch.name, pause.number
        self.program_id = pause.dispatch.program_id(pause.state.header.index)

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
        return str(self._executable.code.locate(self._pause.index)[0])

    @property
    def line(self) -> str | None:
        """As `file.py:LINE`."""
        return next(map(str, self._executable.code.locate(self._pause.index)[0].chain), None)

    @property
    def operands(self) -> list[str]:
        """The vector registers that the instruction names, in order, such as "v[4:7]"."""
        registers = self._executable.describe(self._pause.index).registers
        return [str(item) for item in registers if item.is_named and item.is_per_lane]

    @property
    def active(self) -> NDArray[np.bool_]:
        """EXEC, with a flag for each lane."""
        return self._executable.code.active_lanes(self._pause.scalars, self._pause.vectors)

    def step(self) -> bool:
        """Runs the instruction. At a barrier or the kernel's end it runs nothing, and gives False."""
        return self._pause.step()

    def read(self, registers: str, dtype: Any = "u32") -> NDArray[Any]:
        """Of "v4", "a[0:15]" or "v1,v[6:7]": [lane, element]. Of "s[2:3]", "vcc" and the like: [element]."""
        code, pause = self._executable.code, self._pause
        parts = [code.read_registers(name.strip(), pause.scalars, pause.vectors) for name in registers.split(",")]
        element = element_type(dtype)
        if len({part.ndim for part in parts}) > 1:
            raise UsageError(f"{registers} mixes scalar and vector registers")
        words = np.ascontiguousarray(np.concatenate(parts, -1))
        if words.shape[-1] * 4 % element.size:
            raise UsageError(f"{registers} cannot be cut into elements of {element.name}")
        return words.view(element.numpy)

    def lds(self, dtype: Any = "u8") -> NDArray[Any]:
        """All of the workgroup's LDS."""
        contents, element = self._pause.shared_memory, element_type(dtype)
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
        names = ((item.mnemonic, executable.declaration(n).full_name, str(item)) for n, item in enumerate(statements))
        return frozenset(n for n, spellings in enumerate(names) if any(fnmatchcase(s, pattern) for s in spellings))
    # The compiler scatters a line. It stops once in each stretch of code that has no jump into or out of it.
    starts = set()
    for branch in executable.select(lambda declaration: declaration.kind is Kind.BRANCH):
        if targets := executable.describe(branch).targets:
            starts |= {branch + 1, *targets}
    chosen, has_stopped = set(), False
    for index, statement in enumerate(statements):
        has_stopped &= index not in starts
        if not has_stopped and any(_is_at(frame, line[1], int(line[2])) for frame in statement.chain):
            chosen.add(index)
            has_stopped = True
    return frozenset(chosen)


class _Breakpoint:
    def __init__(self, where: str, callback: Callable[[Wave], object]) -> None:
        self._where, self._callback, self.was_hit = where, callback, False

    def observe(self, work: Work) -> Hooks:
        indices = _statements_at(self._where, with_waves(work).executable)
        return Hooks(stops=[Stop(indices, self._on_pause)] if indices else [])

    def _on_pause(self, pause: Pause) -> None:
        self.was_hit, wave = True, Wave(pause)
        try:
            self._callback(wave)
        finally:
            wave._current = None


@contextmanager
def break_at(where: str, callback: Callable[[Wave], object]) -> Iterator[None]:
    """Inside the `with` block, each wave that gets to `where` is given to `callback` before it goes on.

    where: "file.py:LINE", or an instruction, with * for any text: "ds_read_b128", "v_mfma*".
    """
    if not (isinstance(where, str) and callable(callback)):
        raise UsageError('break_at takes a place such as "kernel.py:12" or "v_mfma*", and a function of a wave')
    with observing(observer := _Breakpoint(where, callback)):
        yield
    if not observer.was_hit:
        notify_once(f"no wave got to the breakpoint at {where}; the compiler may have left no code there")
