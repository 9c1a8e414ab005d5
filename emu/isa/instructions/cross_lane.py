"""Moves between lanes, and between registers in ways that plain operands cannot express."""

from functools import partial

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.lane_patterns import swizzle_sources
from emu.isa.reader import Reader
from emu.isa.registry import define, instruction
from emu.isa.vector_alu import u32, vector
from emu.isa.wave import EXEC, Action, Wave
from emu.native.lanes import Lanes, broadcast, take, trailing_zeros
from emu.targets import Feature


@instruction("v_readfirstlane_b32")
def read_first_lane(read: Reader) -> Action:
    destination, source = read.scalars(), read.source(u32)

    def run(wave: Wave) -> None:
        lane = trailing_zeros(wave.scalar(EXEC, wave.mask_type)) % wave.size
        destination.write(wave, source.place.read(wave)[lane])

    return run


@instruction("v_readlane_b32")
def read_lane(read: Reader) -> Action:
    destination, source, lane = read.scalars(), read.vectors(), read.uniform()
    return lambda wave: destination.write(wave, source.read(wave)[lane.value(wave) % wave.size])


@instruction("v_writelane_b32")
def write_lane(read: Reader) -> Action:
    destination, source, lane = read.vectors(), read.uniform(), read.uniform()
    return lambda wave: destination.write(wave, source.read(wave), lane.value(wave) % wave.size == wave.lane_numbers)


def count_lower_lanes(first_lane: int, mask: Lanes, addend: Lanes) -> Lanes:
    below = np.array([((1 << lane) - 1) >> first_lane & 0xFFFFFFFF for lane in range(len(mask))], u32)
    return np.bitwise_count(mask & below) + addend


vector("v_mbcnt_lo_u32_b32", u32, (u32, u32))(partial(count_lower_lanes, 0))
vector("v_mbcnt_hi_u32_b32", u32, (u32, u32))(partial(count_lower_lanes, 32))


@instruction("ds_bpermute_b32")
def pull_from_lanes(read: Reader) -> Action:
    destination, address, data, offset = read.vectors(), read.vectors(), read.vectors(), read.offset()

    def run(wave: Wave) -> None:
        active = wave.active()
        offered = np.where(active, data.read(wave), 0)
        destination.write(wave, take(offered, (address.read(wave) + offset.read(wave)) >> 2), active)

    return run


@instruction("ds_permute_b32")
def push_to_lanes(read: Reader) -> Action:
    destination, address, data, offset = read.vectors(), read.vectors(), read.vectors(), read.offset()
    read.cost = 32

    def run(wave: Wave) -> None:
        active, values = wave.active(), data.read(wave)
        receivers = np.where(active, ((address.read(wave) + offset.read(wave)) >> 2) % wave.size, wave.size)
        received = values & 0
        for lane in range(wave.size):
            received = np.where(receivers[lane] == wave.lane_numbers, broadcast(values[lane], wave.size), received)
        destination.write(wave, received, active)

    return run


@instruction("ds_swizzle_b32")
def swizzle(read: Reader) -> Action:
    destination, data = read.vectors(), read.vectors()
    sources = swizzle_sources(read.option("offset") or "0", read.target.wave_size)
    return lambda wave: destination.write(wave, np.where(wave.active(), data.read(wave), 0)[sources], wave.active())


@instruction("v_swap_b32")
def swap(read: Reader) -> Action:
    first, second = read.vectors(), read.vectors()

    def run(wave: Wave) -> None:
        old_first, old_second = first.read(wave), second.read(wave)
        first.write(wave, old_second, wave.active())
        second.write(wave, old_first, wave.active())

    return run


def _swap_rows(distance: int, read: Reader) -> Action:
    """The upper lanes of each pair of rows in the first register trade with the lower ones in the second."""
    first, second, lanes = read.vectors(), read.vectors(), np.arange(read.target.wave_size)
    read.ignore("bound_ctrl:1|fi:1")

    def run(wave: Wave) -> None:
        if wave.unusual(wave.active() != wave.active()[lanes ^ distance]):
            raise UnsupportedError("the manual does not say what a lane swap does where only one side is active")
        old_first, old_second, is_upper = first.read(wave), second.read(wave), lanes & distance != 0
        first.write(wave, old_second[lanes ^ distance], wave.active() & is_upper)
        second.write(wave, old_first[lanes ^ distance], wave.active() & ~is_upper)

    return run


define("v_permlane16_swap_b32", partial(_swap_rows, 16), Feature.GFX950)
define("v_permlane32_swap_b32", partial(_swap_rows, 32), Feature.GFX950)


@instruction("v_pk_mov_b32")
def move_pair(read: Reader) -> Action:
    destination, sources = read.vectors(2), [read.source(u32, 2) for _ in range(2)]
    picks = read.numbers("op_sel", 2)
    read.ignore(r"op_sel_hi:.*")

    def run(wave: Wave) -> None:
        words = [source.place.words(wave)[pick & 1] for source, pick in zip(sources, picks, strict=True)]
        destination.write_words(wave, words, wave.active())

    return run
