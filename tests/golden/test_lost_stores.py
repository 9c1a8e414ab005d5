"""A kernel that loses its stores fails even where memory held the answer, and a sound one passes there."""

import runpy

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.target_info import is_hip_cdna4

import emu
from emu.golden.capture import interception, storages
from emu.golden.compare.live import comparing
from emu.golden.compare.stored import against_stored
from emu.golden.recording.archive import Recording
from tests.support.recordings import record, rewrite, verdicts, without_optional_keys

SOURCE = """
import triton, triton.language as tl

@triton.jit
def kernel(x, out):
    i = tl.arange(0, 8)
    {}
"""
COPY = "tl.store(out + i, tl.load(x + i) + 1, mask=i < 6)"
NOTHING = "tl.load(x + i)"
CLAMP = "tl.store(out + i, tl.maximum(tl.load(out + i), 2))"


@pytest.fixture
def define(tmp_path):
    def define(body):
        (tmp_path / "kernel.py").write_text(SOURCE.format(body))
        return runpy.run_path(str(tmp_path / "kernel.py"))["kernel"]

    return define


def launch(kernel, dtype=np.float32, padding=5, times=1):
    x, out = np.arange(8).astype(dtype), np.full(12, padding, dtype)
    out[:6] = 0
    for _ in range(times):
        kernel[(1,)](x, out[:8])


def keep_last_launch(manifest, _):
    """As on a GPU, where the autotuner's trials have run first."""
    del manifest["launches"][:-1]


def recorded_after_a_trial(folder, kernel, target="sm90", dtype=np.float32):
    path = record(folder, lambda: launch(kernel, dtype, times=2), target)
    rewrite(path, keep_last_launch)
    return path


def golden_verdict(path, run):
    launches = []
    with emu.device("sm90"), interception.capturing(launches.append):
        run()
    with Recording(path) as recording:
        (stored,) = recording
    return against_stored(launches[-1], stored).verdict


@pytest.mark.parametrize(
    ("body", "edited", "dtype", "lost"),
    [
        (COPY, NOTHING, np.float32, "6 of the elements of out, such as [0]"),
        (COPY, COPY.replace("< 6", "< 5"), np.float16, "1 of the elements of out, such as [5]"),
        (COPY, NOTHING, np.uint8, "6 of the elements of out, such as [0]"),
        (CLAMP, NOTHING, np.float32, "8 of the elements of out, such as [0]"),
        ("tl.atomic_min(out, -3)", NOTHING, np.int32, "1 of the elements of out, such as [0]"),
        ("tl.store(out + 4, tl.load(out) + 1)", NOTHING, np.float32, "1 of the elements of out, such as [4]"),
        ("tl.store(out + 4, tl.load(out))", NOTHING, np.int16, "1 of the elements of out, such as [4]"),
        (f"n = 0\n    while n < 150: n += 1\n    {COPY}", NOTHING, np.int8, "6 of the elements of out, such as [0]"),
        ("tl.store(out + 9, 7)", NOTHING, np.int64, "8 bytes in the storage of out"),
    ],
)
def test_lost_stores_fail_a_replay_and_a_golden_test(tmp_path, define, body, edited, dtype, lost):
    sound = define(body)
    path = recorded_after_a_trial(tmp_path, sound, dtype=dtype)
    assert verdicts(path, "sm90") == {"bit-equal"}
    assert golden_verdict(path, lambda: launch(sound, dtype)) == "bit-equal"
    faulty = define(edited)
    (verdict,) = verdicts(path, "sm90")
    assert verdict.startswith(f"wrong sm90:tl does not store {lost}, and recorded does")
    assert golden_verdict(path, lambda: launch(faulty, dtype)) == "wrong"


@pytest.mark.parametrize(
    ("body", "edited", "dtype"),
    [
        (CLAMP, "tl.store(out + i, 2, mask=tl.load(out + i) < 2)", np.float32),
        ("tl.store(out + i, tl.load(out + i) * 1)", NOTHING, np.float32),
        ("tl.atomic_add(out + i, 0)", NOTHING, np.int32),
        ("while tl.atomic_cas(out, 0, 1) != 0: pass\n    tl.atomic_xchg(out, 0)", NOTHING, np.int32),
    ],
)
def test_a_store_that_could_change_nothing_may_be_left_out(tmp_path, define, body, edited, dtype):
    path = recorded_after_a_trial(tmp_path, define(body), dtype=dtype)
    sound = define(edited)
    assert verdicts(path, "sm90") == {"bit-equal"}
    assert golden_verdict(path, lambda: launch(sound, dtype)) == "bit-equal"


def test_what_is_never_written_may_differ_in_a_golden_test(tmp_path, define):
    kernel = define(COPY)
    path = recorded_after_a_trial(tmp_path, kernel)
    assert golden_verdict(path, lambda: launch(kernel, padding=9)) == "bit-equal"


def test_a_golden_test_fails_where_this_run_holds_the_answer_too(tmp_path, define):
    path = record(tmp_path, lambda: launch(define("tl.store(out + i, 0, mask=i < 6)")), "sm90")
    assert golden_verdict(path, lambda: launch(define(NOTHING))) == "wrong"


@pytest.mark.parametrize(("target", "verdict"), [("gfx942", "wrong"), ("sm90", "not compared")])
def test_a_recording_that_lists_no_stores_does_not_pass_their_loss(tmp_path, define, target, verdict):
    path = recorded_after_a_trial(tmp_path, define(COPY), target)
    rewrite(path, without_optional_keys)
    assert verdicts(path, "sm90") == {"bit-equal"}
    faulty = define(NOTHING)
    assert verdicts(path, "sm90").pop().startswith(verdict)
    assert golden_verdict(path, lambda: launch(faulty)) == verdict


@pytest.mark.parametrize("target", ["gfx942", "sm90"])
def test_lost_stores_fail_against_a_stand_in_for_a_gpu(tmp_path, define, monkeypatch, target):
    def run():
        with monkeypatch.context() as patch:
            for module in (interception, storages):
                patch.setattr(module, "is_emulating", lambda: False)
            define(COPY)[(1,)](torch.zeros(8).cuda(), torch.ones(8).cuda())

    path = record(tmp_path, run, target)
    with Recording(path) as recording:
        assert recording.origins[0].kind == "gpu"
    assert verdicts(path, f"{target}:tl") == {"bit-equal"}
    define(NOTHING)
    assert verdicts(path, f"{target}:tl").pop().startswith("wrong")


@triton.jit
def clear_unless_cdna4(out):
    if not is_hip_cdna4():
        tl.store(out + tl.arange(0, 4), 0.0)


@pytest.mark.parametrize("sides", [("gfx942", "gfx950:tl"), ("gfx950:tl", "gfx942")])
def test_a_diff_names_the_side_that_loses_its_stores(sides):
    with comparing(*sides) as report:
        clear_unless_cdna4[(1,)](np.zeros(4, np.float32))
    assert report.failed and "gfx950:tl does not store 4 of the elements of out" in str(report)
