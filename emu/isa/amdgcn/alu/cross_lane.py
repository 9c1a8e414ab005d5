"""Moves between lanes, and between registers in ways that plain operands cannot express."""

from functools import partial
from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.alu.lane_patterns import swizzle_sources
from emu.isa.amdgcn.alu.vector import Compute, u32, vector
from emu.isa.amdgcn.generations import ALL, GFX9, GFX950, GFX1250, SINCE_GFX11, SINCE_GFX12
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import EXEC, M0, active_lanes
from emu.isa.amdgcn.registry import define, instruction
from emu.isa.interface import Action, InstructionFault, Shuffle, Space, Wave
from emu.native.lanes import Lanes, broadcast, take, trailing_zeros
from emu.targets import Feature


@instruction("v_readfirstlane_b32", needs=ALL)
def read_first_lane(read: Reader) -> Action:
    destination, source = read.written(read.scalars()), read.source(u32)

    def run(wave: Wave) -> None:
        lane = trailing_zeros(wave.scalar(EXEC, wave.mask_type)) % wave.size
        destination.write(wave, source.place.read(wave)[lane])

    return run


@instruction("v_readlane_b32", needs=ALL)
def read_lane(read: Reader) -> Action:
    destination, source, lane = read.written(read.scalars()), read.vectors(), read.uniform()
    read.ignores_exec = True
    return lambda wave: destination.write(wave, source.read(wave)[lane.value(wave) % wave.size])


@instruction("v_writelane_b32", needs=ALL)
def write_lane(read: Reader) -> Action:
    destination, source, lane = read.written(read.vectors()), read.uniform(), read.uniform()
    read.ignores_exec = True
    return lambda wave: destination.write(wave, source.read(wave), lane.value(wave) % wave.size == wave.lane_numbers)


def count_lower_lanes(first_lane: int, mask: Lanes, addend: Lanes) -> Lanes:
    below = np.array([((1 << lane) - 1) >> first_lane & 0xFFFFFFFF for lane in range(len(mask))], u32)
    return np.bitwise_count(mask & below) + addend


vector("v_mbcnt_lo_u32_b32", u32, (u32, u32), needs=ALL)(partial(count_lower_lanes, 0))
vector("v_mbcnt_hi_u32_b32", u32, (u32, u32), needs=ALL)(partial(count_lower_lanes, 32))


def _through_lds_unit(read: Reader) -> None:
    """These move data between lanes with the hardware of LDS, and leave its contents alone."""
    read.shuffle = Shuffle.LANES
    read.uses(Space.SHARED)


def _pull_from_lanes(reads_inactive: bool, read: Reader) -> Action:
    destination, address, data, offset = read.written(read.vectors()), read.vectors(), read.vectors(), read.offset()
    _through_lds_unit(read)

    def run(wave: Wave) -> None:
        active = active_lanes(wave)
        offered = np.where(active | reads_inactive, data.read(wave), 0)
        destination.write(wave, take(offered, (address.read(wave) + offset.read(wave)) >> 2), active)

    return run


define("ds_bpermute_b32", partial(_pull_from_lanes, False), ALL)
define("ds_bpermute_fi_b32", partial(_pull_from_lanes, True), SINCE_GFX12)


@instruction("ds_permute_b32", needs=ALL)
def push_to_lanes(read: Reader) -> Action:
    destination, address, data, offset = read.written(read.vectors()), read.vectors(), read.vectors(), read.offset()
    _through_lds_unit(read)
    read.cost = 32

    def run(wave: Wave) -> None:
        active, values = active_lanes(wave), data.read(wave)
        receivers = np.where(active, ((address.read(wave) + offset.read(wave)) >> 2) % wave.size, wave.size)
        received = values & 0
        for lane in range(wave.size):
            received = np.where(receivers[lane] == wave.lane_numbers, broadcast(values[lane], wave.size), received)
        destination.write(wave, received, active)

    return run


@instruction("ds_swizzle_b32", needs=ALL)
def swizzle(read: Reader) -> Action:
    destination, data = read.written(read.vectors()), read.vectors()
    _through_lds_unit(read)
    sources = swizzle_sources(read.option("offset") or "0", read.target.wave_size)
    return lambda wave: destination.write(
        wave, np.where(active_lanes(wave), data.read(wave), 0)[sources], active_lanes(wave)
    )


@instruction("v_swap_b16", needs=SINCE_GFX11)
@instruction("v_swap_b32", needs=ALL)
def swap(read: Reader) -> Action:
    first, second = read.updated(read.vectors()), read.updated(read.vectors())

    def run(wave: Wave) -> None:
        old_first, old_second = first.read(wave), second.read(wave)
        first.write(wave, old_second, active_lanes(wave))
        second.write(wave, old_first, active_lanes(wave))

    return run


def _swap_rows(distance: int, read: Reader) -> Action:
    """The upper lanes of each pair of rows in the first register trade with the lower ones in the second."""
    first, second = read.updated(read.vectors()), read.updated(read.vectors())
    lanes, read.shuffle = np.arange(read.target.wave_size), Shuffle.LANES
    read.ignore("bound_ctrl:1|fi:1")
    reads_inactive = read.target.has(Feature.GFX1250)

    def run(wave: Wave) -> None:
        if not reads_inactive and wave.unusual(active_lanes(wave) != active_lanes(wave)[lanes ^ distance]):
            raise UnsupportedError("the manual does not say what a lane swap does where only one side is active")
        old_first, old_second, is_upper = first.read(wave), second.read(wave), lanes & distance != 0
        first.write(wave, old_second[lanes ^ distance], active_lanes(wave) & is_upper)
        second.write(wave, old_first[lanes ^ distance], active_lanes(wave) & ~is_upper)

    return run


define("v_permlane16_swap_b32", partial(_swap_rows, 16), GFX950 | GFX1250)
define("v_permlane32_swap_b32", partial(_swap_rows, 32), GFX950)


def _permute_rows(crosses: bool, per_lane: bool, read: Reader) -> Action:
    """Each lane picks from its own row of 16, or from the other one."""
    destination, data = read.written(read.vectors()), read.vectors()
    selectors = [read.vectors()] if per_lane else [read.uniform(), read.uniform()]
    reads_inactive, zero_fills = map(bool, read.numbers("op_sel", 2))
    read.shuffle = Shuffle.LANES

    def run(wave: Wave) -> None:
        lanes, active, picks = wave.lane_numbers, active_lanes(wave), selectors[0].read(wave)
        if not per_lane:
            picks = np.where(lanes & 8 == 0, picks, selectors[1].read(wave)) >> lanes % 8 * 4
        sources = (lanes & 16 ^ 16 * crosses) | (picks & 15)
        found = active | True if reads_inactive else take(active.astype(u32), sources) != 0
        moved = np.where(found, take(data.read(wave), sources), 0)
        destination.write(wave, moved, active if zero_fills else active & found)

    return run


for _name, _crosses in (("v_permlane16", False), ("v_permlanex16", True)):
    define(f"{_name}_b32", partial(_permute_rows, _crosses, False), SINCE_GFX11)
    define(f"{_name}_var_b32", partial(_permute_rows, _crosses, True), SINCE_GFX12)


def _permute_groups(find_source: Compute, read: Reader) -> Action:
    """A lane whose source would lie beyond its group keeps its own value."""
    destination, data, amount, group_size = read.written(read.vectors()), read.vectors(), read.uniform(), read.uniform()
    read.shuffle = Shuffle.LANES

    def run(wave: Wave) -> None:
        lanes, size = wave.lane_numbers, group_size.value(wave)
        if wave.unusual((np.bitwise_count(size) != 1) | (size > wave.size)):
            raise InstructionFault(f"a lane permutation is undefined for groups of {size} lanes")
        sources = find_source(lanes, amount.value(wave), size)
        destination.write(wave, take(data.read(wave), sources), active_lanes(wave))

    return run


_GROUP_PATTERNS: dict[str, Compute] = {
    "bcast": lambda n, lane, size: n & (0 - size) | lane & (size - 1),
    "up": lambda n, by, size: np.where(n & (size - 1) >= by, n - by, n),
    "down": lambda n, by, size: np.where(~n & (size - 1) >= by, n + by, n),
    # As the manual has it, this one does reach into earlier groups.
    "xor": lambda n, mask, size: np.where(n ^ mask <= n | (size - 1), n ^ mask, n),
}
for _name, _pattern in _GROUP_PATTERNS.items():
    define(f"v_permlane_{_name}_b32", partial(_permute_groups, _pattern), GFX1250)


@vector("v_permlane_idx_gen_b32", u32, (u32, u32), needs=GFX1250)
def address_in_group(lane: Lanes, size: Lanes) -> Lanes:
    return _GROUP_PATTERNS["bcast"](np.arange(len(lane), dtype=u32), lane & 63, size) << 2


def _move_indexed(indexes_destination: bool, indexes_source: bool, read: Reader) -> Action:
    """M0 is added to the number of a register, so the registers declared are only the first that it may use."""
    destination = read.written(read.vectors())
    source = read.vectors() if indexes_source else read.source(u32).place
    read.implies(M0)
    limit = read.field(read.context.first_accumulator)

    def moved(wave: Wave, registers: Any) -> Lanes:
        if wave.unusual(wave.scalar(M0) >= limit.read(wave) - registers.first.read(wave)):
            raise InstructionFault(f"register index {wave.scalar(M0)} is out of bounds")
        return registers.first.read(wave) + wave.scalar(M0)

    def run(wave: Wave) -> None:
        value = wave.vector(moved(wave, source)) if indexes_source else source.read(wave)
        index = moved(wave, destination) if indexes_destination else destination.first.read(wave)
        wave.set_vector(index, 0, value, active_lanes(wave))

    return run


for _name in ("s", "d", "sd"):
    define(f"v_movrel{_name}_b32", partial(_move_indexed, "d" in _name, "s" in _name), SINCE_GFX11)


@instruction("v_pk_mov_b32", needs=GFX9)
def move_pair(read: Reader) -> Action:
    destination, sources = read.written(read.vectors(2)), [read.source(u32, 2) for _ in range(2)]
    picks = read.numbers("op_sel", 2)
    read.ignore(r"op_sel_hi:.*")

    def run(wave: Wave) -> None:
        words = [source.place.words(wave)[pick & 1] for source, pick in zip(sources, picks, strict=True)]
        destination.write_words(wave, words, active_lanes(wave))

    return run
