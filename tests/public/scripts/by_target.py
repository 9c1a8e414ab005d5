"""A launch whose result on gfx950 is not that on other targets."""

import numpy as np
import triton
import triton.language as tl
from triton.language.target_info import is_hip_cdna4


@triton.jit
def tell(out):
    tl.store(out, 2.0 if is_hip_cdna4() else 1.0)


tell[(1,)](np.zeros(1, np.float32))
