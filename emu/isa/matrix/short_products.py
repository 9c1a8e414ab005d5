"""Whether a kernel uses a matrix unit that keeps only 13 bits of a product."""

import re
from collections.abc import Iterable

# The operations that multiply FP8 or narrower numbers: AMD's, NVIDIA's and the tl engine's.
_NARROW_PRODUCT = re.compile(r"f8f6f4|_[bf][fp]8_[bf][fp]8|wgmma\S*\.e[45]m|tl\.dot_(scaled|fp8)")


def has_short_products(targets: Iterable[str], operations: str) -> bool:
    """Whether FP8 or narrower numbers are multiplied, and one of the named targets cuts their products short.

    `operations` is assembly, or the names of the instructions that ran.
    """
    cuts_products = any(name.startswith("sm") or name == "gfx950" for name in targets)
    return cuts_products and bool(_NARROW_PRODUCT.search(operations))
