import numpy as np
import triton
import triton.language as tl
from hypothesis import given, settings

import emu
from emu import fp_formats
from emu.fp_formats import strategies


@triton.jit
def quantize_kernel(source, out, length, THROUGH_HALF: tl.constexpr):
    index = tl.arange(0, 64)
    x = tl.load(source + index, index < length)
    x = tl.clamp(x, -240.0, 240.0)
    if THROUGH_HALF:
        x = x.to(tl.float16)  # the bug: this rounds once, and the store rounds again
    tl.store(out + index, x.to(tl.float8e4b8), index < length)


def check(x, through_half):
    out = np.empty(len(x), fp_formats.get_format("e4m3fnuz").dtype)
    with emu.device("gfx942"):
        quantize_kernel[(1,)](x, out, len(x), through_half)
    fp_formats.assert_close(out, fp_formats.encode(x, "e4m3fnuz", saturate=True))


# No deadline, because the first example compiles the kernel.
@settings(deadline=None, derandomize=True)
@given(strategies.arrays("e4m3fnuz", allow_nan=False))
def test_through_half(x):
    check(x, through_half=True)


@settings(deadline=None, derandomize=True)
@given(strategies.arrays("e4m3fnuz", allow_nan=False))
def test_direct(x):
    check(x, through_half=False)
