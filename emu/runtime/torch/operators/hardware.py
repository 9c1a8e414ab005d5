"""What the operators ask about the GPU."""

from emu.runtime.active import active_options
from emu.targets import Feature


def has(features: Feature) -> bool:
    return active_options().target.has(features)


def is_nvidia() -> bool:
    return has(Feature.NVIDIA)
