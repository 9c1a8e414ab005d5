"""The range of each operation holds what the plain engine gives for any operands in their own ranges."""

import runpy

import numpy as np
import pytest

import emu
from emu.golden.capture.interception import capturing
from emu.golden.compare.bounding import bounds_of

SIZE = 64
KERNEL = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def plus(a, b):
    return a + b

@triton.jit
def kernel(source, operand, out, scratch, IS_GIVEN: tl.constexpr):
    i = tl.arange(0, 64)
    x = tl.load(source + i)
    if not IS_GIVEN:
        x = tl.exp(x) - 5
    tl.store(operand + i, x)
    y, n = tl.gather(x, (5 * i + 3) % 64, 0), x.to(tl.int32)
    {}
    tl.store(out + i, result)
"""
EXPRESSIONS = """
x + y; x - y; x * y; x * x; x / (y + 0.125); tl.fma(x, y, -x); x % 0.7; -x; tl.abs(x); tl.floor(x); tl.ceil(x)
tl.minimum(x, y); tl.maximum(x, 1.0); tl.clamp(x, -1.0, 2.0); tl.sqrt_rn(x + 5); x - tl.max(x); x == tl.max(x)
(x * 1.00048828125).to(tl.float16); (x * 1.125).to(tl.float8e5).to(tl.float32)
x.to(tl.bfloat16, fp_downcast_rounding="rtz"); x.to(tl.float64) * 3; n.to(tl.int8).to(tl.float16)
x < 1; x >= y; x == 2; x != y; tl.where(x > 0.5, x, 9.0); (x > 1) & (y < 2); (x > 1) | (y < 2); (x > 1) ^ (y < 2)
n + 3; n * n; -n; tl.abs(n); n // 2; n % 3; n << 2; n >> 1; n & 6; n | 8; n ^ 5; tl.minimum(n, 2); n.to(tl.int64) * 7
(n + 9).to(tl.uint32) >> 1; (n + 9).to(tl.uint8) // 3; (n + 9).to(tl.uint32) < 11
x.to(tl.uint32, bitcast=True) >> 23 & 255; (x.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
tl.exp2(x); tl.log(x + 6); tl.sin(1e5 * x); tl.cos(x); tl.rsqrt(x + 6); tl.erf(x); tl.sigmoid(x); libdevice.tanh(x)
libdevice.pow(x + 6, y); libdevice.cosh(x); libdevice.rint(x); libdevice.copysign(y, x + 0.125); libdevice.ldexp(x, n)
libdevice.isnan(x); libdevice.atan2(x + 0.125, y); libdevice.llrint(x); libdevice.tan(x); libdevice.hypot(x, y)
tl.sum(x); tl.cumsum(x, reverse=True); tl.cumprod(x / 4 + 2); tl.reduce(x, 0, plus); tl.argmax(tl.floor(x), 0)
tl.sum(n); tl.flip(x + 6.1, 0); tl.reshape(tl.trans(tl.reshape(x, 8, 8)), 64); tl.split(tl.join(x, y))[1]
tl.sum(tl.dot(x[:, None] * (i < 9), y[:, None] + x, input_precision="ieee"), 1)
"""
STATEMENTS = [
    *(f"result = {text.strip()}" for text in EXPRESSIONS.replace("\n", ";").split(";") if text.strip()),
    "tl.store(scratch + i, x); result = tl.load(scratch + 63 - i)",
    "tl.store(scratch + i, 7.0, x > 1); result = tl.load(scratch + i)",
    "result = tl.load(scratch + i, x > 1, other=y)",
    "tl.atomic_add(scratch + i % 4, x); result = tl.load(scratch + i)",
    "tl.atomic_add(scratch + i % 4, 1.0, x > 1); result = tl.load(scratch + i)",
    "tl.atomic_max(scratch + i % 4, x + 6); result = tl.load(scratch + i)",
]


def ranges_of(launch, *names):
    bounds, _ = bounds_of(launch, None, None)
    return [bounds.of(view, np.ones(SIZE, bool))[0] for view in launch.views if view.name in names]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_range_holds_every_result_of_operands_in_their_ranges(statement, tmp_path):
    (tmp_path / "case.py").write_text(KERNEL.format(statement))
    kernel, generator, launches = runpy.run_path(str(tmp_path / "case.py"))["kernel"], np.random.default_rng(0), []

    def run(source, is_given):
        out = np.zeros(SIZE)
        kernel[(1,)](source.astype(np.float32), np.zeros(SIZE, np.float32), out, np.ones(SIZE, np.float32), is_given)
        return out

    with emu.device("gfx942", engine="tl"):
        with capturing(launches.append):
            # Each operand is then within rounding of a multiple of a quarter, where the thresholds are.
            run(np.log(generator.permutation(np.arange(1, SIZE + 1)) / 4), is_given=False)
        with np.errstate(all="ignore"):
            operand, result = ranges_of(launches[0], "operand", "out")
        assert (operand.width > 0).mean() > 0.9
        for share in (0, 1, *generator.integers(0, 2, (3, SIZE)), generator.random(SIZE)):
            assert result.holds(run(operand.low + share * operand.width, is_given=True)).all()
    assert np.isfinite(result.width).mean() > 0.9
