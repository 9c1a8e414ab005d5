"""One wave on a bench: set its registers, run a few instructions on either executor, and look."""

import ctypes
from functools import cache

import numpy as np

from emu.isa.amdgcn.control.barrier_state import first_word, initialise
from emu.isa.amdgcn.mode import mode_number
from emu.isa.amdgcn.registers import EXEC, MODE, OWN_BARRIERS, SCALAR_WORDS, SCC
from emu.isa.instruction_sets import load_code
from emu.isa.interface import Status
from emu.machine.executors.handlers import declining_handler, handler_recipe
from emu.machine.executors.operand_cache import OPERAND_CACHE
from emu.machine.executors.stepper import step
from emu.machine.executors.traced_wave import DECLINED, STATUS_BITS, WaveShape
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Extent
from emu.machine.memory.global_memory import GlobalMemory
from emu.machine.state import Geometry, GroupState
from emu.native.compiler import Compiler, host_compiler
from emu.targets import TARGETS

LANES = np.arange(64, dtype=np.uint32)
_HANDLER = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_uint64] * 3)


def as_words(codes, size):
    """[lane, item] to [register, lane], by way of Python's long integers."""
    streams = [sum(int(code) << size * place for place, code in enumerate(row)) for row in codes]
    return np.array(
        [[stream >> 32 * word & 0xFFFFFFFF for stream in streams] for word in range(-(-codes.shape[1] * size // 32))]
    )


class Bench:
    def __init__(self, executor, mode=0x3F0, target="gfx942", compiler=None):
        self.executor, self.target, self.compiler = executor, TARGETS[target], compiler or host_compiler()
        self.size = self.target.wave_size
        self.state = GroupState(
            Geometry(self.size, 1, SCALAR_WORDS, 1024, scratch_bytes=64, shared_bytes=4096, cluster_words=first_word(1))
        )
        self.state.fill()
        self.memory = GlobalMemory()
        header, geometry = self.state.header, self.state.geometry
        header.regions, header.shared_bytes = self.memory.table_address, 4096
        header.cluster_words_offset = geometry.cluster_words_offset
        self.state.wave_header(0).shared_offset = geometry.shared_offset(0)
        initialise(self.state.cluster_words, 1, 1)
        header.scratch_offset, header.scratch_bytes = geometry.scratch_offset, 64
        self.v, self.s, self.lds = self.state.vectors[0], self.state.scalars[0], self.state.shared_memory(0)
        self.s[SCC:] = 0
        self.s[[MODE, OWN_BARRIERS]] = mode, first_word(0)
        self.set_pair(EXEC, 2**self.size - 1)
        self.declined = 0

    def set_pair(self, slot, value):
        self.s[slot : slot + 2] = value & 0xFFFFFFFF, value >> 32

    def pair(self, slot):
        return int(self.s[slot]) | int(self.s[slot + 1]) << 32

    def put(self, register, values, dtype=None):
        """Repeats `values` over the lanes. 64-bit values take two registers."""
        values = np.resize(np.asarray(values, dtype), self.size)
        words = values.view(f"u{values.itemsize}").astype(np.uint64)
        for word in range((values.itemsize + 3) // 4):
            self.v[register + word] = (words >> np.uint64(32 * word)).astype(np.uint32)

    def get(self, register, dtype=np.uint32):
        words = self.v[register].astype(np.uint64) | self.v[register + 1].astype(np.uint64) << np.uint64(32)
        return words.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)

    def map(self, array):
        """Makes `array` global memory, and returns its device address."""
        allocation = DEVICE_ADDRESSES.allocation(array, lambda a: Extent(a.ctypes.data, a.nbytes, a.flags.writeable))
        self.memory.hold(allocation)
        return allocation.start

    def run(self, text):
        """Straight-line code. Returns the last status."""
        code = load_code(text, self.target)
        for index in range(len(code.statements)):
            status = self.execute(code.decode(index, mode_number(int(self.s[MODE]))))
        return status

    def execute(self, instruction):
        if self.executor == "native":
            handler = self.compiler.address(*handler_recipe(instruction, WaveShape(self.size, SCALAR_WORDS)))
            index, status = self.call([handler], [instruction])
            if index == 1:
                return Status.NEXT
            if status != DECLINED:
                return Status(status)
            self.declined += 1
        return step(instruction, self.state, 0, self.memory)

    def call(self, codes, instructions):
        """Runs a table with this code for these instructions. Returns the statement that it ends at, and its status."""
        declining = declining_handler(self.compiler)
        rows = [np.array([index, *item.fields], np.uint32) for index, item in enumerate(instructions)]
        rows.append(np.array([len(rows)], np.uint32))
        entries = [[code, row.ctypes.data, declining] for code, row in zip([*codes, declining], rows, strict=True)]
        table = np.array(entries, np.uint64)
        self.state.header.operand_cache = OPERAND_CACHE.address
        result = _HANDLER(codes[0])(self.state.wave_address(0), table.ctypes.data, self.state.address)
        return divmod(result, 1 << STATUS_BITS)


@cache
def narrow_compiler():
    return Compiler(without=("avx512", "avx10"))
