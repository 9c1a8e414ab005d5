"""Each GPU as data. Other code asks what a target has, never which target it is."""

import re
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import NamedTuple

from emu.errors import UsageError

KIB = 1024
MIB = 1024**2
GIB = 1024**3


class Feature(Flag):
    NONE = 0
    GFX9 = auto()  # the CDNA encodings: SDWA, wave-wide DPP, accumulation registers
    FP8_FNUZ = auto()
    FP8_OCP = auto()
    # Loads carry their scope in sc0 and sc1, and the hardware sets up scratch by itself.
    GFX940 = auto()
    GFX950 = auto()  # scaled conversions, transposing LDS reads, 16-byte loads into LDS, lane swaps
    GFX11 = auto()  # and later: dual issue, register halves, row permutes, and new names for many instructions
    BEFORE_GFX12 = auto()  # one wait instruction, one barrier instruction, and MODE's IEEE and clamp bits
    GFX12 = auto()  # and later: split waits and barriers, memory scopes, program ids in ttmp registers
    GFX1250 = auto()  # 1,024 registers, asynchronous copies, tensor DMA, named barriers, clusters, bf16 arithmetic
    RDNA = auto()  # buffer descriptors that choose their range check; no ECC, so loads can keep half a register
    SCALAR_FLOATS = auto()
    NVIDIA = auto()  # its instructions are not emulated, so only the tl engine runs it
    # The generation of the matrix unit.
    MATRIX_CDNA2 = auto()
    MATRIX_CDNA3 = auto()
    MATRIX_CDNA4 = auto()
    MATRIX_CDNA5 = auto()
    MATRIX_RDNA3 = auto()
    MATRIX_RDNA4 = auto()


class Board(NamedTuple):
    """What a product's driver reports besides its size. Nothing in the emulator is timed or cached by these."""

    l2_mib: int  # on a product of several dies, that of one die
    clock_mhz: int  # at its peak
    memory_clock_mhz: int
    memory_bus_bits: int
    is_integrated: bool = False  # it is part of the CPU, and uses the host's memory


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    product: str
    shared_bytes: int  # of shared memory (LDS), for one workgroup
    compute_units: int
    memory_bytes: int
    features: Feature
    nicknames: str  # products with this instruction set
    board: Board = Board(0, 0, 0, 0)  # noqa: RUF009 (a tuple cannot change)
    max_threads: int = 1024  # in one workgroup
    threads_per_unit: int = 2048
    registers_per_unit: int = 512 * 64 * 4  # 32-bit words of vector registers

    def __reduce__(self) -> tuple[object, ...]:
        return find_target, (self.name,)

    @cached_property
    def wave_size(self) -> int:
        return 64 if self.has(Feature.GFX9) else 32

    @property
    def shared_banks(self) -> int:
        """That one wave can reach. Each is 4 bytes wide."""
        return 64 if self.has(Feature.GFX950) or self.has(Feature.GFX1250) else 32

    @property
    def runs_assembly(self) -> bool:
        return not self.has(Feature.NVIDIA)

    @property
    def full_name(self) -> str:
        """As HIP reports it."""
        return f"{self.name}:sramecc+:xnack-" if self.has(Feature.GFX9) else self.name

    @property
    def version(self) -> tuple[int, int]:
        """Major and minor version, as in `torch.cuda.get_device_capability`."""
        if self.has(Feature.NVIDIA):
            return divmod(int(self.name[2:]), 10)
        return int(self.name[3:-2]), int(self.name[-2], 16)

    def has(self, features: Feature) -> bool:
        return features._value_ & ~self.features._value_ == 0  # several times as fast as `in`


_GFX9 = Feature.GFX9 | Feature.BEFORE_GFX12
_GFX12 = Feature.GFX11 | Feature.GFX12 | Feature.SCALAR_FLOATS | Feature.FP8_OCP
_CDNA2 = _GFX9 | Feature.MATRIX_CDNA2
_CDNA3 = _GFX9 | Feature.GFX940 | Feature.FP8_FNUZ | Feature.MATRIX_CDNA3
_CDNA4 = _GFX9 | Feature.GFX940 | Feature.GFX950 | Feature.FP8_OCP | Feature.MATRIX_CDNA4
_CDNA5 = _GFX12 | Feature.GFX1250 | Feature.MATRIX_CDNA5
_RDNA3 = Feature.GFX11 | Feature.BEFORE_GFX12 | Feature.RDNA | Feature.MATRIX_RDNA3
_RDNA35 = _RDNA3 | Feature.SCALAR_FLOATS
_RDNA4 = _GFX12 | Feature.RDNA | Feature.MATRIX_RDNA4

# The last three numbers are KiB of LDS, compute units as HIP counts them (pairs, on RDNA), and GiB of memory.
_ROWS = (
    ("gfx90a", "CDNA2", "Instinct MI210", _CDNA2, "mi200 mi210 mi250 mi250x", 64, 104, 64),
    ("gfx942", "CDNA3", "Instinct MI300X", _CDNA3, "mi300 mi300a mi300x mi308x mi325x", 64, 304, 192),
    ("gfx950", "CDNA4", "Instinct MI355X", _CDNA4, "mi350 mi350x mi355 mi355x", 160, 256, 288),
    ("gfx1100", "RDNA3", "Radeon RX 7900 XTX", _RDNA3, "rx7900xt rx7900xtx w7900", 64, 48, 24),
    ("gfx1101", "RDNA3", "Radeon RX 7800 XT", _RDNA3, "rx7700xt rx7800xt w7700", 64, 30, 16),
    ("gfx1102", "RDNA3", "Radeon RX 7600", _RDNA3, "rx7600 rx7600xt w7600", 64, 16, 8),
    ("gfx1150", "RDNA3.5", "Radeon 890M", _RDNA35, "880m 890m strixpoint", 64, 8, 16),
    ("gfx1151", "RDNA3.5", "Radeon 8060S", _RDNA35, "8050s 8060s strixhalo", 64, 20, 96),
    ("gfx1200", "RDNA4", "Radeon RX 9060 XT", _RDNA4, "rx9060 rx9060xt", 64, 16, 16),
    ("gfx1201", "RDNA4", "Radeon RX 9070 XT", _RDNA4, "r9700 rx9070 rx9070xt", 64, 32, 16),
    ("gfx1250", "CDNA5", "Instinct MI450", _CDNA5, "mi450 mi455x", 320, 256, 432),
)
# The driver's memory clock is a quarter of the data rate for HBM3, a 16th for GDDR6 and an 8th for LPDDR5X.
_BOARDS = {
    "gfx90a": Board(8, 1700, 1600, 4096),
    "gfx942": Board(4, 2100, 1300, 8192),
    "gfx950": Board(4, 2400, 2000, 8192),
    "gfx1100": Board(6, 2500, 1250, 384),
    "gfx1101": Board(4, 2430, 1219, 256),
    "gfx1102": Board(2, 2655, 1125, 128),
    "gfx1150": Board(2, 2900, 1000, 128, is_integrated=True),
    "gfx1151": Board(2, 2900, 1000, 256, is_integrated=True),
    "gfx1200": Board(4, 3130, 1258, 128),
    "gfx1201": Board(8, 2970, 1258, 256),
    "gfx1250": Board(4, 2400, 2000, 8192),  # a guess: these are gfx950's
}
TARGETS = {
    name: Target(name, family, f"AMD {product}", lds * KIB, units, memory * GIB, features, nicknames, _BOARDS[name])
    for name, family, product, features, nicknames, lds, units, memory in _ROWS
}
TARGETS["sm90"] = Target(
    "sm90", "Hopper", "NVIDIA H100", 227 * KIB, 132, 80 * GIB, Feature.NVIDIA, "h100 h200", Board(50, 1980, 2619, 5120)
)
_BY_ANY_NAME = {name: target for target in TARGETS.values() for name in (target.name, *target.nicknames.split())}
# Neither setting changes the code that Triton compiles.
_SPELLING = re.compile(r"(?:amd|nvidia)?(?:instinct|radeon)?(?:ai)?(?:pro)?(\w+)(?::(?:sramecc|xnack)[+-])*")


def find_target(name: str) -> Target:
    """By its gfx name, with or without settings as in `gfx942:sramecc+:xnack-`, or by a product's, in any case."""
    spelling = _SPELLING.fullmatch(re.sub(r"[ _]|-(?=\w)", "", name.lower())) if isinstance(name, str) else None
    if spelling is None or spelling[1] not in _BY_ANY_NAME:
        raise UsageError(
            f"unknown target {name!r}; the targets are {', '.join(TARGETS)}, or a product's name such as mi300x"
        )
    return _BY_ANY_NAME[spelling[1]]
