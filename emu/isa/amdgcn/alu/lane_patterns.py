"""Fixed patterns in which lanes read from one another: DPP controls and `ds_swizzle`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.reader import Reader
from emu.native.lanes import Lanes

_NOWHERE = -1

# CDNA3 manual, 13.3.9, and CDNA5 manual, 7.9.1: the lane that lane n reads, given the control's number.
_DPP_CONTROLS: dict[str, Callable[[Lanes, int], Lanes]] = {
    "row_shl": lambda n, by: np.where(n % 16 + by < 16, n + by, _NOWHERE),
    "row_shr": lambda n, by: np.where(n % 16 >= by, n - by, _NOWHERE),
    "row_ror": lambda n, by: n - n % 16 + (n - by) % 16,
    "wave_shl": lambda n, by: np.where(n < 63, n + 1, _NOWHERE),
    "wave_rol": lambda n, by: (n + 1) % 64,
    "wave_shr": lambda n, by: n - 1,
    "wave_ror": lambda n, by: (n - 1) % 64,
    "row_mirror": lambda n, _: n ^ 15,
    "row_half_mirror": lambda n, _: n ^ 7,
    "row_bcast": lambda n, last: n - n % (last + 1) - 1,
    "row_newbcast": lambda n, lane: n - n % 16 + lane,
    "row_share": lambda n, lane: n - n % 16 + lane,
    "row_xmask": lambda n, mask: n ^ mask,
}


@dataclass(frozen=True, eq=False)
class Dpp:
    sources: Lanes
    in_range: Lanes
    enabled: Lanes  # by row and bank
    zero_fills: bool
    reads_inactive: bool

    def apply(self, value: Lanes, active: Lanes) -> tuple[Lanes, Lanes]:
        """The moved value, and the lanes that are written."""
        found = (active[self.sources] | self.reads_inactive) & self.in_range
        written = active & self.enabled
        return np.where(found, value[self.sources], 0), written if self.zero_fills else written & found


def read_dpp(read: Reader) -> Dpp | None:
    if not read.has_modifiers():
        return None
    lanes = np.arange(read.target.wave_size)
    sources = None
    quad = read.numbers("quad_perm", 4, _NOWHERE)
    if _NOWHERE not in quad:
        sources = _within_groups(lanes, quad)
    for name, pattern in _DPP_CONTROLS.items():
        if (argument := read.option(name)) is not None:
            sources = pattern(lanes, int(argument) if argument.isdecimal() else 0)
    eight = read.numbers("dpp8", 8, _NOWHERE)
    if _NOWHERE not in eight:
        return Dpp(_within_groups(lanes, eight), lanes >= 0, lanes >= 0, True, read.flag("fi"))
    if sources is None:
        return None
    enabled = (read.number("row_mask", 15) % 16 >> lanes // 16) & (read.number("bank_mask", 15) % 16 >> lanes // 4 % 4)
    # The assembler takes bound_ctrl:0 and bound_ctrl:1 to mean the same.
    zero_fills = read.option("bound_ctrl") is not None
    return Dpp(sources % len(lanes), sources >= 0, enabled & 1 == 1, zero_fills, read.flag("fi"))


def _within_groups(lanes: Lanes, picks: list[int]) -> Lanes:
    size = len(picks)
    return lanes - lanes % size + (np.array(picks) % size)[lanes % size]


def swizzle_sources(text: str, wave_size: int) -> Lanes:
    """The lane that each lane reads, for the offset of `ds_swizzle_b32`."""
    lanes = np.arange(wave_size)
    macro = re.fullmatch(r"swizzle\((\w+),(.*)\)", text.replace(" ", ""))
    kind, arguments = (macro[1], macro[2].split(",")) if macro else ("", [text])
    if kind == "BITMASK_PERM" and re.fullmatch(r'"[01pi]{5}"', arguments[0]):
        keep, force, flip = (
            sum(1 << bit for bit, letter in enumerate(reversed(arguments[0][1:-1])) if letter in letters)
            for letters in ("pi", "1", "i")
        )
        return (lanes & (keep | 32) | force) ^ flip
    numbers = [int(item, 0) for item in arguments if re.fullmatch(r"0|[1-9]\d{0,4}|0x[0-9a-f]{1,4}", item)]
    match kind, numbers:
        case "QUAD_PERM", [_, _, _, _]:
            return _within_groups(lanes, numbers)
        case "SWAP", [size] if size < 32:
            return lanes ^ size
        case "REVERSE", [size] if 0 < size <= 32:
            return lanes ^ (size - 1)
        case "BROADCAST", [size, lane] if lane < size <= 32:
            return lanes & -size | lane
        case "", [offset] if offset < 0x8000:
            return (lanes & (offset & 31 | 32) | offset >> 5 & 31) ^ (offset >> 10)
        case "", [offset] if offset < 0xC000:
            return _within_groups(lanes, [offset >> shift & 3 for shift in (0, 2, 4, 6)])
    raise UnsupportedError(f"unknown swizzle {text}")
