"""Rounding is told apart from wrong answers. Each case compares a kernel with a variant of itself."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.golden.capture.interception import capturing
from emu.golden.compare.comparison import Result, compare, compare_on
from emu.golden.compare.report import Report
from emu.golden.compare.sides import parse_side
from emu.runtime.options import make_options


def captured(run, target="gfx942"):
    launches = []
    with emu.device(target), capturing(launches.append):
        run()
    return launches[-1]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@triton.jit
def add_up(x, out, steps):
    total = tl.zeros([1024], tl.float32)
    for step in range(steps):
        total += tl.load(x + step * 1024 + tl.arange(0, 1024))
    tl.store(out, tl.sum(total))


def cancelling(is_sorted):
    half = 1000 * normal(1 << 15)
    values = np.concatenate([half, -half])
    return np.sort(values) if is_sorted else np.random.default_rng(1).permutation(values)


@triton.jit
def multiply(a, b, out, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    product = tl.dot(tl.load(a + i[:, None] * K + k), tl.load(b + k[:, None] * 64 + i))
    tl.store(out + i[:, None] * 64 + i, product)


@triton.jit
def softmax_and_quantize(x, out, codes):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    weights = tl.exp(4 * tl.load(x + i).to(tl.float32))
    tl.store(out + i, weights / tl.sum(weights))
    tl.store(codes + i, (tl.exp(tl.log(tl.abs(tl.load(x + i).to(tl.float32)) * 32))).to(tl.int32))


def matrices(dtype, result=np.float32):
    return normal(64, 64, dtype=dtype), normal(64, 64, dtype=dtype, seed=1), np.zeros((64, 64), result), 64


def rows(dtype):
    return normal(8, 512, dtype=dtype), np.zeros((8, 512), np.float32), np.zeros((8, 512), np.int32)


CASES = {
    "cancelling sum": (lambda: add_up[(1,)](cancelling(False), np.ones(1, np.float32), 64), "gfx942:tl"),
    "sorted cancelling sum": (lambda: add_up[(1,)](cancelling(True), np.ones(1, np.float32), 64), "gfx1100"),
    "f16 product": (lambda: multiply[(1,)](*matrices(np.float16)), "gfx1100"),
    "fp8 product": (lambda: multiply[(1,)](*matrices(ml_dtypes.float8_e4m3fn)), "gfx950"),
    "tf32 product": (lambda: multiply[(1,)](*matrices(np.float32)), "sm90"),
    "bf16 softmax": (lambda: softmax_and_quantize[(8,)](*rows(ml_dtypes.bfloat16)), "gfx942:tl"),
}


@pytest.mark.parametrize("name", CASES)
def test_rounding_is_no_error(name):
    run, side = CASES[name]
    assert compare_on(parse_side(side), captured(run), "gfx942").verdict == "within rounding"


def verdict_after(launch, name, change):
    """As if the other side had computed something else for one argument."""
    view, memory = (
        next(view for view in launch.views if view.name == name),
        {k: v.copy() for k, v in launch.after.items()},
    )
    view.of(memory)[...] = change(view.of(memory).copy())
    return compare(launch, Result("a", launch.after, make_options()), Result("b", memory, None))


def one_element(value):
    def change(array):
        array.flat[77] = value(array.flat[77])
        return array

    return change


@pytest.mark.parametrize(
    ("case", "name", "change"),
    [
        ("cancelling sum", "out", lambda total: total + 50),  # one twentieth of one term in 65,536
        ("f16 product", "out", one_element(lambda x: x + 0.005)),
        ("f16 product", "out", one_element(lambda x: np.nan)),
        ("f16 product", "out", one_element(lambda x: np.inf)),
        ("f16 product", "out", lambda d: d.astype(np.float16)),
        ("f16 product", "a", one_element(lambda x: 0)),
        ("tf32 product", "out", lambda d: d * 1.02),
        ("bf16 softmax", "out", lambda p: p * 1.002),
        ("bf16 softmax", "codes", lambda codes: codes + 1),
    ],
)
def test_a_small_error_is_wrong(case, name, change):
    assert verdict_after(captured(CASES[case][0]), name, change).verdict == "wrong"


@triton.jit
def scramble(x, out):
    i = tl.arange(0, 256)
    tl.store(out + i, (tl.load(x + i).to(tl.uint32, bitcast=True) * 2654435761 >> 8).to(tl.float32))


def test_a_chaotic_result_does_not_excuse_itself():
    launch = captured(lambda: scramble[(1,)](normal(256), np.zeros(256, np.float32)))
    assert verdict_after(launch, "out", lambda values: values[::-1]).verdict == "wrong"


@triton.jit
def patch(out, which):
    i = tl.arange(0, 4)
    tl.store(out + 2 * i, 1.0)
    tl.store(out + 2 * i, 2.0, i == which)  # the last store


def test_the_report_names_the_element_and_its_last_store(tmp_path):
    launch, report = captured(lambda: patch[(1,)](np.zeros((4, 2), np.float32)[:, 0], 2)), Report(("a", "b"))
    report.add(verdict_after(launch, "out", lambda values: values + (values == 2)))
    first = report.as_json()["first"]
    assert first["arguments"][0]["elements"] == [
        {"index": [2], "values": ["2.0", "3.0"], "bits": ["0x40000000", "0x40400000"], "ulps": 1 << 22}
    ]
    assert first["stores"]["a"][0]["text"].endswith("# the last store") and report.failed


def test_a_write_outside_every_view_is_found_in_its_storage():
    launch = captured(lambda: patch[(1,)](np.zeros(8, np.float32)[:2], 0))
    memory = {address: np.zeros_like(contents) for address, contents in launch.after.items()}
    comparison = compare(launch, Result("a", launch.after, None), Result("b", memory, None))
    assert [(item.view.name, int(item.is_wrong.sum())) for item in comparison.differences] == [
        ("out", 1),
        ("the storage of out", 3),
    ]
