"""What the emulated GPU and its software call themselves, whether torch or a vendor's tool is asked."""

import uuid

from emu.targets import Target

ROCM_VERSION, CUDA_VERSION = "7.0.0", "12.8"


def device_name(target: Target) -> str:
    return f"{target.product} (emulated)"


def device_uuid(target: Target) -> uuid.UUID:
    """The same in every process, since libraries name their caches with it."""
    return uuid.uuid5(uuid.NAMESPACE_OID, device_name(target))
