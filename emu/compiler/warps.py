"""The number of warps that a kernel was compiled with."""

import re
from typing import Any


def requested_warps(kernel: Any) -> int:
    """The `num_warps` of its options. In its metadata, `make_llir` has added the warps of specialised partitions."""
    match = re.search(r'"ttg\.num-warps" = (\d+)', kernel.asm.get("ttgir", ""))
    return int(match[1]) if match else kernel.metadata.num_warps
