"""The addresses of buffer, global, flat and scratch instructions (CDNA3 manual, 9.1.5; CDNA5, 9.4 and 10.2).

Each reader takes its operands in two parts, because a store's data stands between them in the text.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.operands import Field, Scalars, Vectors
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import LANE_SCRATCH_APERTURE, LDS_APERTURE, SCRATCH_APERTURE, active_lanes
from emu.isa.common.words import join_words
from emu.isa.interface import Access, AccessFault, Space, Wave
from emu.native.lanes import Lanes, broadcast, signed
from emu.native.transfer import displaced
from emu.targets import Feature, Target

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
# On gfx1250 it masks a lane's write to LDS by sending it here, give or take an instruction's offset.
_MASKED_LDS_ADDRESS, _LDS_OFFSETS = 0x7FFFFFFF, 1 << 16

CACHE_POLICY = r"sc0|sc1|nt|glc|slc|dlc|nv|th:TH_\w+|scope:SCOPE_\w+"


def bypasses_cache(read: Reader) -> bool:
    """Only a load that bypasses its unit's cache can see another workgroup's write."""
    if read.target.has(Feature.GFX12):
        return read.note(bool(read.ignore("scope:SCOPE_(SE|DEV|SYS)")))
    return read.flag("sc1" if read.target.has(Feature.GFX940) else "glc")


def without_masked_lanes(in_lds: Access) -> Access:
    """The hardware drops every write beyond LDS. Any other than Triton's way of masking is a fault here."""
    is_masked = in_lds.addresses - (_MASKED_LDS_ADDRESS - _LDS_OFFSETS) < 2 * _LDS_OFFSETS
    return replace(in_lds, mask=in_lds.mask & ~is_masked)


def _read_pointer(read: Reader, read_data: Callable[[], T]) -> tuple[Callable[[Wave, int], Lanes], T]:
    """Each lane's address, before the instruction's own offset."""
    address = read.vectors(2 if read.note(read.peek().count == 2) else 1)
    data = read_data()
    base = read.scalars(2) if address.length == 1 else None
    if base is None:
        read.off()
    scales, is_signed = read.flag("scale_offset"), read.target.has(Feature.GFX1250)

    def pointers(wave: Wave, size: int) -> Lanes:
        if base is None:
            return address.read(wave)
        offsets = (signed(address.read(wave)) if is_signed else address.read(wave)).astype(np.uint64)
        return base.read(wave) + offsets * (size if scales else 1)

    return pointers, data


def global_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    (pointers, data), offset = _read_pointer(read, read_data), read.offset()
    read.uses(Space.GLOBAL)

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        return [Access(Space.GLOBAL, pointers(wave, size) + offset.read_signed(wave), active_lanes(wave), size)]

    return Locator(locate, offset), data


def flat_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    (pointers, data), offset = _read_pointer(read, read_data), read.offset()
    read.uses(Space.GLOBAL, Space.SHARED, Space.SCRATCH)
    scratch: Lanes = SCRATCH_APERTURE
    if read.target.has(Feature.GFX1250):
        scratch = LANE_SCRATCH_APERTURE | np.arange(read.target.wave_size, dtype=np.uint64) << 52

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        active, base = active_lanes(wave), pointers(wave, size)
        addresses = base + offset.read_signed(wave)
        in_lds, in_scratch = (active & (base >> 32 == start >> 32) for start in (LDS_APERTURE, scratch))
        accesses = [Access(Space.GLOBAL, addresses, active & ~(in_lds | in_scratch), size)]
        if wave.unusual(in_lds | in_scratch):
            accesses.append(Access(Space.SHARED, addresses.astype(np.uint32), in_lds, size))
            accesses.append(Access(Space.SCRATCH, addresses.astype(np.uint32), in_scratch, size))
        return accesses

    return Locator(locate, offset), data


def scratch_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    per_lane = None if read.off() else read.vectors()
    data = read_data()
    base = None if read.off() else read.scalars()
    offset, scales = read.offset(), read.flag("scale_offset")
    read.uses(Space.SCRATCH)

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        start = broadcast(offset.read(wave) + (base.read(wave) if base else 0), wave.size)
        own = per_lane.read(wave) * (size if scales else 1) if per_lane else 0
        return [Access(Space.SCRATCH, start + own, active_lanes(wave), size)]

    return Locator(locate, offset), data


def buffer_address(read: Reader, read_data: Callable[[], T]) -> tuple[Locator, T]:
    data = read_data()
    per_lane: Vectors | None = read.vectors() if read.flag("offen") else None
    if per_lane is None and not read.off():
        raise UnsupportedError("indexed buffer addressing is not emulated")
    descriptor, scalar_offset, offset = read.scalars(4), read.uniform(), read.offset()
    target, has_scratch = read.target, read.facts.has_scratch
    may_be_scratch = read.note(has_scratch and target.has(Feature.GFX9) and not target.has(Feature.GFX940))
    read.uses(Space.GLOBAL, *([Space.SCRATCH] if may_be_scratch else []))

    def locate(wave: Wave, size: int, verb: str) -> list[Access]:
        is_scratch = may_be_scratch and size <= 4 and _is_private(wave, descriptor)
        base, records = _raw_buffer(wave, descriptor, is_scratch, target)
        is_whole_range = records >= _WHOLE_RANGE
        if target.has(Feature.GFX11):
            # The check counts the scalar offset, and the last byte of each word.
            for used in (scalar_offset.value(wave), size - 1 if verb == "atomic update" else min(size, 4) - 1):
                records = np.maximum(records, used) - used
        start = base + scalar_offset.value(wave)
        active = active_lanes(wave) & np.invert(is_scratch)
        own = per_lane.read(wave) if per_lane else np.zeros(wave.size, np.uint32)
        offsets = offset.read(wave) + own
        inside = active & (offsets < records)
        if target.has(Feature.GFX1250):
            inside = inside & (offsets >= own)  # the sum does not wrap
        # The hardware would hide this mistake behind zeros.
        stray = active & ~inside & is_whole_range & (own != _MASKED_OFFSET)
        if wave.unusual(stray):
            lane = int(np.argmax(stray))
            distance = int(signed(own)[lane]) + int(offset.read(wave))
            remark = "an unmasked negative buffer offset: the hardware would load zeros, or drop the store"
            raise AccessFault(verb, Space.GLOBAL, lane, int(start) + distance, size, remark)
        addresses = displaced(start, offsets)
        if size > 4 and verb != "atomic update" and wave.unusual(inside & (records - offsets <= size - 4)):
            return [
                Access(Space.GLOBAL, addresses + 4 * word, inside & (records - offsets > 4 * word), 4, word)
                for word in range(size // 4)
            ]
        accesses = [Access(Space.GLOBAL, addresses, inside, size)]
        if is_scratch is not False:
            # The scalar offset counts the bytes of all lanes together.
            in_lane = offsets + scalar_offset.value(wave) // wave.size
            accesses.append(Access(Space.SCRATCH, in_lane, active_lanes(wave) & is_scratch, size))
        return accesses

    return Locator(locate, offset), data


def _is_private(wave: Wave, descriptor: Scalars) -> Lanes:
    return (descriptor.word(wave, 0) == 0) & (descriptor.word(wave, 1) == PRIVATE_DESCRIPTOR[0] >> 32)


def _raw_buffer(wave: Wave, descriptor: Scalars, is_scratch: Lanes, target: Target) -> tuple[Lanes, Lanes]:
    """The base address and the size in bytes."""
    low, high, records, control = (descriptor.word(wave, position) for position in range(4))
    if target.has(Feature.GFX1250):
        is_plain = (control >> 28 == 0) & (control & 63 == 0) & (records >> 25 == 0)
        high, records = high & 0x1FFFFFF, high >> 25 | records << 7
    else:
        is_plain = (high >> 31 | control >> 23) & 1 == 0
        if target.has(Feature.RDNA):
            # RDNA3 manual, 9.4.1 and 9.6: the range check that counts bytes, and a format other than "invalid".
            is_plain = is_plain & (high >> 30 == 0) & (control >> 28 == 3) & (control >> 12 & 63 != 0)
        high = high & 0xFFFF
    if wave.unusual(~is_plain & np.invert(is_scratch)):
        raise UnsupportedError("only unswizzled buffer descriptors that check a byte offset below 4 GiB are emulated")
    return join_words([low, high]), records
