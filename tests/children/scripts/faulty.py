"""A kernel with a false hint, named for the way in which its process was started. No check starts up faster."""

import sys

import numpy as np
import triton
import triton.language as tl


def claim(out, WAY: tl.constexpr):
    tl.assume(tl.program_id(0) < 1)
    tl.store(out + tl.arange(0, 64), tl.program_id(0))


def launch(way, programs=2, length=64):
    """The hint holds for one program alone."""
    kernel = triton.jit(claim, repr=lambda _: way)
    kernel.__name__ = way
    kernel[(programs,)](np.zeros(length, np.int32), way, num_warps=1)
    return triton.runtime.driver.active.get_current_target().arch


if __name__ == "__main__":
    print(launch(sys.argv[1]))
