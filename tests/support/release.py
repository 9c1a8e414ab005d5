"""The installed release of Triton, and the tests that its own defects fail."""

import re

import triton

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))

# The release that mends it, the tests, and the defect.
_DEFECTS = [
    ((3, 8), r"test_mx_matmul\[.*gfx(90a|942)", "widening a scaled dot fails to compile"),
    ((3, 8), r"test_gluon_matmul\[(2-3|130-75)-|kernels\.gluon_matmul", "a masked copy's fill value is never written"),
    ((3, 9), r"test_gather\[shape2-", "the layout pass for gathers fails an assertion"),
    (
        (3, 8),
        r"(test_silu_multiply\[[59]|test_rms_norm_quantized\[).*gfx90a",
        "float32 is rounded to float16 on its way to FP8",
    ),
]


def known_defect(test_name):
    return next((defect for mended, tests, defect in _DEFECTS if mended > RELEASE and re.search(tests, test_name)), "")
