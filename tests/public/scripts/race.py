"""A launch with a finding and an instruction that is not exact."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def claim(out):
    tl.store(out + tl.arange(0, 64), tl.exp2(tl.program_id(0).to(tl.float32)))


def launch():
    claim[(2,)](np.zeros(64, np.float32), num_warps=1)


if __name__ == "__main__":
    launch()
