"""The addresses of buffer, global, flat and scratch instructions (CDNA3 manual, 9.1.5 and 10).

Each reader takes its operands in two parts, because a store's data stands between them in the text.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.operands import Field, Scalars, Vectors
from emu.isa.reader import Reader
from emu.isa.wave import LDS_APERTURE, SCRATCH_APERTURE, Access, AccessFault, Space, Wave
from emu.native.lanes import Lanes, broadcast, signed
from emu.targets import Feature

T = TypeVar("T")


class Locator(NamedTuple):
    # Given the wave, the bytes per lane and a verb for messages, the accesses to make.
    accesses: Callable[[Wave, int, str], list[Access]]
    offset: Field


# Where the hardware does not set up scratch, the kernel gets a swizzled, per-lane descriptor. As two uint64.
PRIVATE_DESCRIPTOR = (1 << 63, 0xFFFFFFFF | 1 << 55)

# Triton's descriptors span 2 GiB whatever the tensor, and it masks a lane by sending it just past that.
_WHOLE_RANGE = 0x7FFFFFFE
_MASKED_OFFSET = 0x80000000


def global_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    address = read.vectors(2 if read.note(read.peek().count == 2) else 1)
    data = read_data()
    base = None if read.off() else read.scalars(2)
    if address.length != (1 if base else 2):
        raise UnsupportedError("a global address is a register pair, or a scalar base and one register")
    offset = read.offset()

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        start = offset.read_signed(wave) + (base.read(wave) if base else 0)
        return [Access(Space.GLOBAL, start + address.read(wave), wave.active(), size)]

    return Locator(locate, offset), data


def flat_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    address, data, offset = read.vectors(2), read_data(), read.offset()

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        active, base = wave.active(), address.read(wave)
        addresses = base + offset.read_signed(wave)
        in_lds, in_scratch = (active & (base >> 32 == start >> 32) for start in (LDS_APERTURE, SCRATCH_APERTURE))
        accesses = [Access(Space.GLOBAL, addresses, active & ~(in_lds | in_scratch), size)]
        if wave.unusual(in_lds | in_scratch):
            accesses.append(Access(Space.LDS, addresses.astype(np.uint32), in_lds, size))
            accesses.append(Access(Space.SCRATCH, addresses.astype(np.uint32), in_scratch, size))
        return accesses

    return Locator(locate, offset), data


def scratch_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    per_lane = None if read.off() else read.vectors()
    data = read_data()
    base = None if read.off() else read.scalars()
    offset = read.offset()

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        start = broadcast(offset.read(wave) + (base.read(wave) if base else 0), wave.size)
        return [Access(Space.SCRATCH, start + (per_lane.read(wave) if per_lane else 0), wave.active(), size)]

    return Locator(locate, offset), data


def buffer_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    data = read_data()
    per_lane: Vectors | None = read.vectors() if read.flag("offen") else None
    if per_lane is None and not read.off():
        raise UnsupportedError("indexed buffer addressing is not emulated")
    descriptor, scalar_offset, offset = read.scalars(4), read.uniform(), read.offset()
    may_be_scratch = read.note(
        bool(read.context.assembly.metadata.get(".private_segment_fixed_size")) and not read.target.has(Feature.GFX940)
    )

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        is_scratch = may_be_scratch and size <= 4 and _is_private(wave, descriptor)
        base, records = _raw_buffer(wave, descriptor, is_scratch)
        start = base + scalar_offset.value(wave)
        active = wave.active() & np.invert(is_scratch)
        own = per_lane.read(wave) if per_lane else np.zeros(wave.size, np.uint32)
        offsets = offset.read(wave) + own
        inside = active & (offsets < records)
        # The hardware would hide this mistake behind zeros.
        stray = active & ~inside & (records >= _WHOLE_RANGE) & (own != _MASKED_OFFSET)
        if wave.unusual(stray):
            lane = int(np.argmax(stray))
            raise AccessFault(verb, Space.GLOBAL, lane, int(start) + int(signed(offsets)[lane]), size)
        addresses = start + offsets
        if size > 4 and verb != "atomic update" and wave.unusual(inside & (records - offsets <= size - 4)):
            return [
                Access(Space.GLOBAL, addresses + 4 * word, inside & (records - offsets > 4 * word), 4, word)
                for word in range(size // 4)
            ]
        accesses = [Access(Space.GLOBAL, addresses, inside, size)]
        if is_scratch is not False:
            # The scalar offset counts the bytes of all lanes together.
            in_lane = offsets + scalar_offset.value(wave) // wave.size
            accesses.append(Access(Space.SCRATCH, in_lane, wave.active() & is_scratch, size))
        return accesses

    return Locator(locate, offset), data


def _is_private(wave: Wave, descriptor: Scalars) -> Lanes:
    return (descriptor.word(wave, 0) == 0) & (descriptor.word(wave, 1) == PRIVATE_DESCRIPTOR[0] >> 32)


def _raw_buffer(wave: Wave, descriptor: Scalars, is_scratch: Lanes) -> tuple[Lanes, Lanes]:
    """The base address and the size in bytes."""
    low, high, records, control = (descriptor.word(wave, position) for position in range(4))
    if wave.unusual(((high >> 31 | control >> 23) & 1 != 0) & np.invert(is_scratch)):
        raise UnsupportedError("swizzled and per-lane buffer descriptors are not emulated")
    return low.astype(np.uint64) | ((high & 0xFFFF).astype(np.uint64) << 32), records
