"""The sets of targets that instructions belong to. Join them with `|`."""

from emu.targets import TARGETS, Feature

Targets = frozenset[str]  # by name


def having(feature: Feature) -> Targets:
    return frozenset(name for name, target in TARGETS.items() if target.has(feature))


GFX9 = having(Feature.GFX9)  # CDNA2 to CDNA4
SINCE_GFX11 = having(Feature.GFX11)
SINCE_GFX12 = having(Feature.GFX12)
BEFORE_GFX12 = having(Feature.BEFORE_GFX12)
ALL = GFX9 | SINCE_GFX11

GFX950 = having(Feature.GFX950)
GFX942 = having(Feature.GFX940) - GFX950
GFX90A = GFX9 - GFX942 - GFX950
GFX1250 = having(Feature.GFX1250)

RDNA = having(Feature.RDNA)
RDNA3 = RDNA & BEFORE_GFX12  # with RDNA3.5
RDNA4 = RDNA & SINCE_GFX12

SCALAR_FLOATS = having(Feature.SCALAR_FLOATS)
FP8_FNUZ = having(Feature.FP8_FNUZ)
FP8_OCP = having(Feature.FP8_OCP)
