"""Branches, calls, barriers, waits and the MODE register (CDNA3 manual, 4 and 12.5)."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.assembly import CODE_ADDRESS, INSTRUCTION_BYTES
from emu.isa.copy_queue import read_queue
from emu.isa.fidelity import unverified
from emu.isa.mode import MODELLED_BITS
from emu.isa.operands import Field
from emu.isa.reader import Reader
from emu.isa.registry import define, instruction
from emu.isa.wave import CLOCK, EXEC, JUMP_TARGET, MODE, SCC, VCC, ZERO, Action, InstructionFault, Status, Wave
from emu.native.lanes import Lanes
from emu.targets import Feature

_NUMBER = r"0x[0-9a-f]+|\d+"
_CLOCK_TICKS_PER_READ = 1000


def _fixed_status(status: Status, ignored: str, read: Reader) -> Action:
    read.ignore(ignored)
    return lambda wave: status


define("s_endpgm", partial(_fixed_status, Status.END, _NUMBER))
define("s_barrier", partial(_fixed_status, Status.BARRIER, ""))
define("s_sleep", partial(_fixed_status, Status.POLLED, _NUMBER))


@instruction("s_waitcnt", needs=Feature.GFX9)
def wait_for_memory(read: Reader) -> Action:
    outstanding = read.counter("vmcnt")
    queue = read_queue(read) if outstanding else None
    read.ignore(r"(lgkm|exp)cnt\(\d+\)|&")

    def run(wave: Wave) -> Status:
        if queue and outstanding:
            queue.wait(wave, outstanding.read(wave))
        # Other loads complete at once. Letting the other waves run keeps them as closely in step as a GPU's are.
        return Status.STALLED if outstanding else Status.NEXT

    return run


# There are no caches or pipelines, so these have nothing to do.
for _name in ("s_nop", "v_nop", "s_setprio", "s_wakeup", "s_icache_inv", "s_dcache_inv", "s_dcache_wb"):
    define(_name, partial(_fixed_status, Status.NEXT, _NUMBER))


@instruction("buffer_wbl2", "buffer_inv", "buffer_invl2", "buffer_wbinvl1", "buffer_wbinvl1_vol", needs=Feature.GFX9)
def maintain_caches(read: Reader) -> Action:
    queue = read_queue(read)
    read.ignore("sc0|sc1")
    return queue.count_issue if queue else lambda wave: None


@instruction("s_sendmsg")
def send_message(read: Reader) -> Action:
    if (message := read.note(read.token())) != "sendmsg(MSG_INTERRUPT)":
        raise UnsupportedError(f"{message} is not emulated")
    return lambda wave: wave.interrupt_host()


@instruction("s_trap")
def trap(read: Reader) -> Action:
    read.ignore(_NUMBER)

    def run(wave: Wave) -> None:
        if wave.unusual(np.True_):
            raise InstructionFault("the kernel trapped")

    return run


def _branch(is_taken: Callable[[Wave], Lanes], read: Reader) -> Action:
    label = read.label()

    def run(wave: Wave) -> Lanes:
        wave.set_scalar(JUMP_TARGET, label.read(wave))
        return np.where(is_taken(wave), np.uint32(Status.JUMP), np.uint32(Status.NEXT))

    return run


define("s_branch", partial(_branch, lambda wave: True))
define("s_cbranch_scc0", partial(_branch, lambda wave: wave.scalar(SCC) == 0))
define("s_cbranch_scc1", partial(_branch, lambda wave: wave.scalar(SCC) != 0))
define("s_cbranch_vccz", partial(_branch, lambda wave: wave.scalar(VCC, wave.mask_type) == 0))
define("s_cbranch_vccnz", partial(_branch, lambda wave: wave.scalar(VCC, wave.mask_type) != 0))
define("s_cbranch_execz", partial(_branch, lambda wave: wave.scalar(EXEC, wave.mask_type) == 0))
define("s_cbranch_execnz", partial(_branch, lambda wave: wave.scalar(EXEC, wave.mask_type) != 0))


def _address_of(index: Field, wave: Wave) -> Lanes:
    return index.read(wave).astype(np.uint64) * INSTRUCTION_BYTES + CODE_ADDRESS


@instruction("s_getpc_b64")
def get_program_counter(read: Reader) -> Action:
    destination, onward = read.scalars(2), read.field(read.next_index())
    return lambda wave: destination.write(wave, _address_of(onward, wave))


def _jump_to_address(links: bool, read: Reader) -> Action:
    link = read.scalars(2) if links else None
    source, onward, count = read.scalars(2), read.field(read.next_index()), read.field(read.statement_count())

    def run(wave: Wave) -> Status:
        distance = source.read(wave) - CODE_ADDRESS
        index = distance // INSTRUCTION_BYTES
        if wave.unusual((distance % INSTRUCTION_BYTES != 0) | (index >= count.read(wave))):
            raise InstructionFault(f"jump to {int(source.read(wave)):#x}, which is no instruction")
        if link:
            link.write(wave, _address_of(onward, wave))
        wave.set_scalar(JUMP_TARGET, index.astype(np.uint32))
        return Status.JUMP

    return run


define("s_setpc_b64", partial(_jump_to_address, False))
define("s_swappc_b64", partial(_jump_to_address, True))


def _read_mode_field(read: Reader) -> tuple[int, int]:
    """The lowest bit and the mask."""
    text = read.note(read.token())
    match = re.fullmatch(r"hwreg\((?:HW_REG_(?:WAVE_)?MODE|1)(?:, *(\d\d?), *(\d\d?))?\)", text)
    if match is None:
        raise UnsupportedError(f"hardware register {text} is not emulated")
    lowest = int(match[1] or 0) % 32
    return lowest, (((1 << int(match[2] or 32)) - 1) << lowest) & 0xFFFFFFFF


@instruction("s_getreg_b32", fidelity=unverified("exact for MODE; every wave reads 0 for where on the chip it runs"))
def get_hardware_register(read: Reader) -> Action:
    destination = read.scalars()
    if read.note(bool(read.ignore(r"hwreg\((HW_REG_HW_ID|HW_REG_XCC_ID|4|20)\b.*"))):
        return lambda wave: destination.write(wave, wave.scalar(ZERO))
    lowest, mask = _read_mode_field(read)
    return lambda wave: destination.write(wave, (wave.scalar(MODE) & mask) >> lowest)


@instruction("s_setreg_b32", "s_setreg_imm32_b32")
def set_mode(read: Reader) -> Action:
    (lowest, mask), source, onward = _read_mode_field(read), read.uniform(), read.field(read.next_index())

    def run(wave: Wave) -> Status:
        mode = (wave.scalar(MODE) & (0xFFFFFFFF ^ mask)) | ((source.value(wave) << lowest) & mask)
        if wave.unusual(mode & (0xFFFFFFFF ^ MODELLED_BITS) != 0):
            raise UnsupportedError(f"MODE bits {int(mode) & ~MODELLED_BITS:#x} are not emulated")
        wave.set_scalar(MODE, mode)
        # Handlers are compiled for one MODE, and the scheduler picks them anew at each jump.
        wave.set_scalar(JUMP_TARGET, onward.read(wave))
        return Status.JUMP

    return run


@instruction(
    "s_memtime", "s_memrealtime", fidelity=unverified("there is no timing model; each read gives a later time")
)
def read_clock(read: Reader) -> Action:
    destination = read.scalars(2)

    def run(wave: Wave) -> None:
        now = wave.scalar(CLOCK, np.uint64) + _CLOCK_TICKS_PER_READ
        wave.set_scalar(CLOCK, now)
        destination.write(wave, now)

    return run
