"""A launch that converts a layout through shared memory."""

import numpy as np
import triton
import triton.language as tl


@triton.jit
def flip(x, out):
    index = 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
    tl.store(out + index, tl.trans(tl.load(x + index)))


def launch():
    flip[(1,)](np.zeros(1024, np.float32), np.zeros(1024, np.float32))


if __name__ == "__main__":
    launch()
