"""Places in a kernel and in memory, in the user's terms."""

from collections.abc import Sequence

from emu.checks.findings import Site
from emu.machine.dispatch import TensorArgument
from emu.machine.executable import Executable


def site_of(executable: Executable, action: str, index: int) -> Site:
    statement, is_inferred = executable.code.locate(index)
    return Site(action, statement.chain, str(statement), is_inferred=is_inferred)


def element_at(tensors: Sequence[TensorArgument], address: int) -> str:
    around = [tensor for tensor in tensors if tensor.allocation.start <= address < tensor.allocation.end]
    if not around:
        return f"address {address:#x}, in a tensor that is not an argument"
    tensor = min(around, key=lambda tensor: not 0 <= address - tensor.address < tensor.size)
    return f"element {(address - tensor.address) // tensor.element_size} of {tensor.name}"


def stray_at(tensors: Sequence[TensorArgument], address: int) -> str:
    """For an address in the storage of an argument, but in none of its elements."""
    around = [tensor for tensor in tensors if tensor.allocation.start <= address < tensor.allocation.end]
    tensor = min(around, key=lambda tensor: max(tensor.address - address, address - tensor.address - tensor.size))
    offset, strides = address - tensor.address, tuple(stride // tensor.element_size for stride in tensor.strides)
    side = "before" if offset < 0 else "behind" if offset >= tensor.size else "between the elements of"
    view = f", of shape {tensor.shape} and strides {strides}" if tensor.shape is not None else ""
    return f"offset {offset // tensor.element_size} is {side} {tensor.name}{view}"
