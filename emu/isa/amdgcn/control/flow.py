"""Branches, calls, messages and hardware registers (CDNA3 manual, 4 and 12.5)."""

import re
from functools import partial

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.generations import ALL, GFX9, GFX1250, SINCE_GFX11
from emu.isa.amdgcn.mode import MODELLED_BITS, mode_number
from emu.isa.amdgcn.operands import Field, Scalars
from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, INSTRUCTION_BYTES
from emu.isa.amdgcn.parse.high_registers import MODE_HIGH_BITS
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import CLOCK, CLUSTER_STATUS, EXEC, MODE, SCC, VCC, ZERO
from emu.isa.amdgcn.registry import define, instruction
from emu.isa.interface import Action, InstructionFault, Kind, Status, Wave, unverified
from emu.native.lanes import Lanes
from emu.targets import Feature

_NUMBER = r"0x[0-9a-f]+|\d+"
_CLOCK_TICKS_PER_READ = 1000
_NO_TIMING = unverified("there is no timing model; each read gives a later time")
_TIMING_BITS = 0xF << 24  # of MODE, from gfx12: prefetching, replay and counters

# What each hardware register is kept in. Those that say where on the chip a wave runs read as zero.
_HARDWARE_REGISTERS = {
    **dict.fromkeys(("MODE", "1"), MODE),
    **dict.fromkeys(("HW_ID", "XCC_ID", "HW_ID1", "HW_ID2", "4", "20", "23", "24"), ZERO),
    **dict.fromkeys(("IB_STS2", "28"), CLUSTER_STATUS),
}


@instruction("s_sendmsg", needs=ALL)
def send_message(read: Reader) -> Action:
    message = read.note(read.token())
    if message == "sendmsg(MSG_DEALLOC_VGPRS)":
        read.kind = Kind.NO_OP
        return lambda wave: None
    if message != "sendmsg(MSG_INTERRUPT)":
        raise UnsupportedError(f"{message} is not emulated")
    return lambda wave: wave.call_host()


@instruction("s_trap", needs=ALL)
def trap(read: Reader) -> Action:
    read.ignore(_NUMBER)
    read.kind = Kind.END

    def run(wave: Wave) -> None:
        if wave.unusual(np.True_):
            raise InstructionFault("the kernel trapped")

    return run


def _branch(tested: int | None, if_zero: bool, read: Reader) -> Action:
    """`tested` is SCC, VCC or EXEC; or None for a branch that is always taken."""
    label = read.label()
    read.kind, read.falls_through = Kind.BRANCH, tested is not None
    if tested is not None:
        read.implies(tested)

    def run(wave: Wave) -> Lanes:
        wave.jump(label.read(wave))
        if tested is None:
            return Status.JUMP
        is_zero = wave.scalar(tested, np.uint32 if tested == SCC else wave.mask_type) == 0
        return np.where(is_zero if if_zero else ~is_zero, np.uint32(Status.JUMP), np.uint32(Status.NEXT))

    return run


define("s_branch", partial(_branch, None, False), ALL)
define("s_cbranch_scc0", partial(_branch, SCC, True), ALL)
define("s_cbranch_scc1", partial(_branch, SCC, False), ALL)
define("s_cbranch_vccz", partial(_branch, VCC, True), ALL)
define("s_cbranch_vccnz", partial(_branch, VCC, False), ALL)
define("s_cbranch_execz", partial(_branch, EXEC, True), ALL)
define("s_cbranch_execnz", partial(_branch, EXEC, False), ALL)


def _address_of(index: Field, wave: Wave) -> Lanes:
    return index.read(wave).astype(np.uint64) * INSTRUCTION_BYTES + CODE_ADDRESS


@instruction("s_getpc_b64", needs=ALL)
def get_program_counter(read: Reader) -> Action:
    destination, onward = read.written(read.scalars(2)), read.field(read.next_index())
    return lambda wave: destination.write(wave, _address_of(onward, wave))


def _jump_to_address(links: bool, read: Reader) -> Action:
    link = read.written(read.scalars(2)) if links else None
    read.kind, read.falls_through = Kind.BRANCH, links
    source, onward, count = read.scalars(2), read.field(read.next_index()), read.field(read.statement_count())

    def run(wave: Wave) -> Status:
        distance = source.read(wave) - CODE_ADDRESS
        index = distance // INSTRUCTION_BYTES
        if wave.unusual((distance % INSTRUCTION_BYTES != 0) | (index >= count.read(wave))):
            raise InstructionFault(f"jump to {int(source.read(wave)):#x}, which is no instruction")
        if link:
            link.write(wave, _address_of(onward, wave))
        wave.jump(index.astype(np.uint32))
        return Status.JUMP

    return run


define("s_setpc_b64", partial(_jump_to_address, False), ALL)
define("s_swappc_b64", partial(_jump_to_address, True), ALL)


@instruction("s_add_pc_i64", needs=GFX1250)
def jump_far(read: Reader) -> Action:
    distance = read.constant()
    index = read.next_index() + distance // INSTRUCTION_BYTES
    if distance % INSTRUCTION_BYTES or not 0 <= index < read.statement_count():
        raise UnsupportedError("the jump leads to no instruction")
    read.kind, read.falls_through = Kind.BRANCH, False
    return partial(_jump_to, read.field(index))


def _jump_to(index: Field, wave: Wave) -> Status:
    wave.jump(index.read(wave))
    return Status.JUMP


def _read_register_field(read: Reader) -> tuple[str, int, int]:
    """The hardware register, and the field's lowest bit and mask."""
    text = read.note(read.token())
    match = re.fullmatch(r"hwreg\((?:HW_REG_(?:WAVE_)?)?(\w+)(?:, *(\d\d?), *(\d\d?))?\)", text)
    if match is None:
        raise UnsupportedError(f"hardware register {text} is not emulated")
    lowest = int(match[2] or 0) % 32
    return match[1], lowest, (((1 << int(match[3] or 32)) - 1) << lowest) & 0xFFFFFFFF


@instruction(
    "s_getreg_b32",
    fidelity=unverified("exact for MODE's float controls and the place in a cluster; the place on the chip reads 0"),
    needs=ALL,
)
def get_hardware_register(read: Reader) -> Action:
    destination, (name, lowest, mask) = read.written(read.scalars()), _read_register_field(read)
    if name not in _HARDWARE_REGISTERS:
        raise UnsupportedError(f"hardware register HW_REG_{name} is not emulated")
    return lambda wave: destination.write(wave, (wave.scalar(_HARDWARE_REGISTERS[name]) & mask) >> lowest)


def _set_register(is_immediate: bool, read: Reader) -> Action:
    name, lowest, mask = _read_register_field(read)
    if name == "SCHED_MODE":
        read.uniform()
        return lambda wave: None
    if _HARDWARE_REGISTERS.get(name) != MODE:
        raise UnsupportedError(f"writing hardware register HW_REG_{name} is not emulated")
    if read.target.has(Feature.GFX12):
        mask &= ~_TIMING_BITS
    if is_immediate and read.target.has(Feature.GFX1250):
        mask &= ~MODE_HIGH_BITS
    return _set_mode(lowest, mask, read)


def _set_mode(lowest: int, mask: int, read: Reader) -> Action:
    source, onward = read.uniform(), read.field(read.next_index())

    def run(wave: Wave) -> Status:
        mode = (wave.scalar(MODE) & (0xFFFFFFFF ^ mask)) | ((source.value(wave) << lowest) & mask)
        if wave.unusual(mode & (0xFFFFFFFF ^ MODELLED_BITS) != 0):
            raise UnsupportedError(f"MODE bits {int(mode) & ~MODELLED_BITS:#x} are not emulated")
        wave.set_scalar(MODE, mode)
        wave.set_mode(mode_number(mode))
        # Handlers are compiled for one MODE, and the scheduler picks them anew at each jump.
        return _jump_to(onward, wave)

    return run


define("s_setreg_b32", partial(_set_register, False), ALL)
define("s_setreg_imm32_b32", partial(_set_register, True), ALL)
define("s_round_mode", partial(_set_mode, 0, 0x0F), SINCE_GFX11)
define("s_denorm_mode", partial(_set_mode, 4, 0xF0), SINCE_GFX11)


@instruction("s_set_vgpr_msb", needs=GFX1250)
def choose_high_bits(read: Reader) -> Action:
    """The reader has applied it to the instructions that follow."""
    read.ignore(_NUMBER)
    return lambda wave: None


def _read_clock(destination: Scalars, wave: Wave) -> None:
    now = wave.scalar(CLOCK, np.uint64) + _CLOCK_TICKS_PER_READ
    wave.set_scalar(CLOCK, now)
    destination.write(wave, now if destination.length == 2 else now.astype(np.uint32))


def _ask_for_time(words: int, read: Reader) -> Action:
    destination = read.written(read.scalars(words))
    read.ignore(r"sendmsg\(MSG_RTN_GET_REALTIME\)")
    return partial(_read_clock, destination)


for _name, _words, _needs in (
    ("s_memtime", 2, GFX9),
    ("s_memrealtime", 2, GFX9),
    ("s_sendmsg_rtn_b32", 1, SINCE_GFX11),
    ("s_sendmsg_rtn_b64", 2, SINCE_GFX11),
    ("s_get_shader_cycles_u64", 2, GFX1250),
):
    define(_name, partial(_ask_for_time, _words), _needs, _NO_TIMING)
