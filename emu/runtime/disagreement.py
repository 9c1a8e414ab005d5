"""Whether two runs of a kernel left results that differ by more than rounding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emu.errors import UsageError
from emu.fp_formats import decode, get_format
from emu.fp_formats.arrays import Array
from emu.machine.dispatch import TensorArgument
from emu.machine.memory.address_space import Allocation

# Kernels often round through 16-bit floats on the way, whatever they store.
_LEAST_TOLERANCE = 2.0**-7


@dataclass(frozen=True)
class Outputs:
    tensors: Sequence[tuple[TensorArgument, str]]  # each with the name of its type
    memory: Mapping[Allocation, Array]

    def values(self, tensor: TensorArgument, type_name: str) -> tuple[Array, float]:
        """From its first element to its last, and the relative tolerance of its type."""
        contents = self.memory.get(tensor.allocation, np.zeros(0, np.uint8))
        codes = contents[tensor.address - tensor.allocation.start :][: tensor.size].view(
            f"u{min(tensor.element_size, 8)}"
        )
        if type_name.endswith(("float64", "fp64")):
            return codes.view(np.float64), _LEAST_TOLERANCE
        try:
            fmt = get_format(type_name)
            return decode(codes, fmt).astype(np.float64), max(2.0**-fmt.fraction_bits, _LEAST_TOLERANCE)
        except UsageError:
            return (codes if "uint" in type_name else codes.view(f"i{codes.itemsize}")), 0


def describe_disagreement(outputs: Outputs, baseline: Outputs) -> str | None:
    """Integers must be equal. A float's error counts against its own size plus that of a typical element."""
    for tensor, type_name in outputs.tensors:
        with np.errstate(all="ignore"):
            (got, tolerance), (wanted, _) = (side.values(tensor, type_name) for side in (outputs, baseline))
            differs = (got != wanted) & ((got == got) | (wanted == wanted))
            if tolerance and differs.any():
                sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
                typical = np.median(sizes) if sizes.size else 0
                is_rounding = np.isfinite(wanted) & (np.abs(got - wanted) <= tolerance * (np.abs(wanted) + typical))
                differs &= ~is_rounding
        if differs.any():
            first = int(np.argmax(differs))
            example = f"at element {first}, {got[first]} against {wanted[first]}"
            return f"in {tensor.name}: {differs.sum()} of {got.size} elements; {example}"
    return None
