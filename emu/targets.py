"""Each GPU as data. Other code asks what a target has, never which target it is."""

from dataclasses import dataclass
from enum import Flag, auto

from emu.errors import UsageError

KIB = 1024
GIB = 1024**3


class Feature(Flag):
    NONE = 0
    GFX9 = auto()  # the CDNA encodings: SDWA, wave-wide DPP, accumulation registers, one wait instruction
    FP8_FNUZ = auto()
    FP8_OCP = auto()
    # Loads carry their scope in sc0 and sc1, and the hardware sets up scratch by itself.
    GFX940 = auto()
    GFX950 = auto()  # scaled conversions, transposing LDS reads, 16-byte loads into LDS, lane swaps
    # The generation of the matrix unit.
    MATRIX_CDNA2 = auto()
    MATRIX_CDNA3 = auto()
    MATRIX_CDNA4 = auto()
    MATRIX_CDNA5 = auto()
    MATRIX_RDNA3 = auto()
    MATRIX_RDNA4 = auto()


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    product: str
    wave_size: int
    lds_bytes: int
    compute_units: int
    memory_bytes: int
    features: Feature
    emulated: bool = False  # whether kernels run; the other rows only describe the hardware
    max_threads: int = 1024  # in one workgroup
    threads_per_unit: int = 2048
    registers_per_unit: int = 512 * 64 * 4  # 32-bit words of vector registers

    @property
    def full_name(self) -> str:
        """As HIP reports it."""
        return f"{self.name}:sramecc+:xnack-" if self.has(Feature.GFX9) else self.name

    @property
    def version(self) -> tuple[int, int]:
        """Major and minor version, as in `torch.cuda.get_device_capability`."""
        return int(self.name[3:-2]), int(self.name[-2], 16)

    def has(self, features: Feature) -> bool:
        return features in self.features


_CDNA2 = Feature.GFX9 | Feature.MATRIX_CDNA2
_CDNA3 = Feature.GFX9 | Feature.GFX940 | Feature.FP8_FNUZ | Feature.MATRIX_CDNA3
_CDNA4 = Feature.GFX9 | Feature.GFX940 | Feature.GFX950 | Feature.FP8_OCP | Feature.MATRIX_CDNA4
_CDNA5 = Feature.FP8_OCP | Feature.MATRIX_CDNA5
_RDNA3 = Feature.MATRIX_RDNA3
_RDNA4 = Feature.FP8_OCP | Feature.MATRIX_RDNA4

TARGETS = {
    target.name: target
    for target in (
        Target("gfx90a", "CDNA2", "AMD Instinct MI210", 64, 64 * KIB, 104, 64 * GIB, _CDNA2, emulated=True),
        Target("gfx942", "CDNA3", "AMD Instinct MI300X", 64, 64 * KIB, 304, 192 * GIB, _CDNA3, emulated=True),
        Target("gfx950", "CDNA4", "AMD Instinct MI355X", 64, 160 * KIB, 256, 288 * GIB, _CDNA4, emulated=True),
        Target("gfx1100", "RDNA3", "AMD Radeon RX 7900 XTX", 32, 64 * KIB, 96, 24 * GIB, _RDNA3),
        Target("gfx1201", "RDNA4", "AMD Radeon RX 9070 XT", 32, 64 * KIB, 64, 16 * GIB, _RDNA4),
        Target("gfx1250", "CDNA5", "AMD Instinct MI450", 32, 320 * KIB, 256, 432 * GIB, _CDNA5),
    )
}


def find_target(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise UsageError(f"unknown target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
