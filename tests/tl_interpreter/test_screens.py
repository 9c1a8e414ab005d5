"""The screens spare the checks a run on this engine, and lose none of their findings."""

import re
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import emu
from emu.machine.observers.observer import Hooks
from emu.runtime.launch import stream
from emu.tl_interpreter import hint_check, launch
from emu.tl_interpreter.masked_lanes import check
from emu.tl_interpreter.screens import screen
from tests.support.findings import summary
from tools.fuzz.generator import RandomKernel

pytestmark = pytest.mark.filterwarnings("ignore::emu.FindingWarning")


@pytest.fixture
def runs(monkeypatch):
    """What ran for each launch beside the launch itself."""
    names, passes = [], screen.Screening.passes
    for module in (hint_check, check):
        monkeypatch.setattr(module, "rehearse", lambda *given: names.append("check") or launch.rehearse(*given))
    monkeypatch.setattr(screen.Screening, "passes", lambda *given: names.append("screen") or passes(*given))
    return names


def found_by(name, kernel, grid, *arguments, engine="isa"):
    with emu.device("gfx942", check=name, engine=engine) as gpu:
        kernel[grid](*arguments, num_warps=1)
    return gpu.launches[-1].findings


@triton.jit
def promised_sum(a, b):
    return tl.multiple_of(a + b, 2)  # region


@triton.jit
def promise(x, starts, odd, unused, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 16)
    if HOW == "id":
        tl.assume(me != odd)  # id
    elif HOW == "loop":
        for turn in range(me % 3):
            i = tl.max_contiguous(i + (i == 5) * (turn == 1) * (me == odd), 16)  # loop
    elif HOW == "while":
        while me < 9000:
            tl.assume(me != odd + 8400)  # while
            me += 300
    elif HOW == "long chain":
        for _ in range(300):
            me += 1
        tl.assume(me != odd + 300)  # long chain
    elif HOW == "loaded":
        tl.multiple_of(tl.load(starts + me) + (me == odd), 4)  # loaded
    elif HOW == "written":
        tl.store(starts + me + 1, 4 + (me == odd))
        tl.multiple_of(tl.load(starts + me), 4)  # written
    elif HOW == "written by address":
        tl.store((starts.to(tl.int64) + 4).to(tl.pointer_type(tl.int32)) + me, 4 + (me == odd))
        tl.multiple_of(tl.load(starts + me), 4)  # written by address
    elif HOW == "region":
        i += tl.reduce(tl.where(i == 0, (me == odd).to(tl.int32), 2), 0, promised_sum) // 64
    tl.store(x + i, unused)


@pytest.mark.each_release
@pytest.mark.parametrize(
    "how", ["id", "loop", "while", "long chain", "loaded", "written", "written by address", "region"]
)
def test_a_hint_that_is_false_in_one_program(how, runs):
    def found(odd):
        return found_by(
            "hint", promise, (300,), np.zeros(32, np.int32), np.zeros(301, np.int32), odd, 0, how, engine="tl"
        )

    assert not found(602)
    assert runs == (["screen"] if how in ("id", "loop", "while", "loaded") else ["screen", "check"])
    assert summary(found(278)) == {("hint", how)}


def test_a_verdict_is_kept_for_the_arguments_that_it_needed(runs):
    def found(programs, odd, unused):
        arguments = np.zeros(32, np.int32), np.zeros(4, np.int32), odd, unused
        return summary(found_by("hint", promise, (programs,), *arguments, "id", engine="tl"))

    assert (found(50, 70, 2), found(50, 70, 3), runs) == (set(), set(), ["screen"])
    assert found(50, 30, 2) == found(80, 70, 2) == {("hint", "id")}


@triton.jit
def aligned(x, starts):
    tl.store(tl.multiple_of(x + tl.load(starts) if starts is not None else x, 8), 1)  # aligned


def test_a_verdict_is_not_kept_for_other_addresses_or_memory():
    x, starts = np.zeros(8, np.int16), np.zeros(1, np.int32)
    assert [len(found_by("hint", aligned, (1,), x[first:], None, engine="tl")) for first in (4, 2, 4)] == [0, 1, 0]
    assert not found_by("hint", aligned, (1,), x, starts, engine="tl")
    starts[0] = 2
    assert summary(found_by("hint", aligned, (1,), x, starts, engine="tl")) == {("hint", "aligned")}


@triton.jit
def apart(x, y, IS_CLAIMED: tl.constexpr):
    tl.store(tl.multiple_of(x, 16), 1)
    if IS_CLAIMED:
        tl.assume(x.to(tl.int64) != y.to(tl.int64))  # apart


def test_a_verdict_on_alignment_serves_other_tensors(runs):
    with emu.device("gfx942", engine="tl"):
        x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
    assert not any(found_by("hint", apart, (1,), tensor, y, False, engine="tl") for tensor in (x, y))
    assert runs == ["screen"]
    assert not found_by("hint", apart, (1,), x, y, True, engine="tl")
    assert summary(found_by("hint", apart, (1,), y, y, True, engine="tl")) == {("hint", "apart")}


@triton.jit
def tall(tiles):
    tl.assume(tiles.shape[0] > 16)  # tall
    tiles.store([0, 0], tiles.load([0, 0]) + 1)


def test_a_verdict_is_not_kept_for_another_descriptor(runs):
    def found(rows):
        return summary(found_by("hint", tall, (1,), TensorDescriptor(x, [rows, 16], [16, 1], [16, 16]), engine="tl"))

    with emu.device("gfx942", engine="tl"):
        x = torch.zeros(32, 16, device="cuda")
    assert (found(32), runs) == (set(), ["screen"])
    assert found(16) == {("hint", "tall")}


@triton.jit
def edge(x, out, n, HOW: tl.constexpr):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    v = tl.exp(tl.load(x + i, i < n))
    if HOW == "same mask":
        tl.store(out + i, v, i < n)
    elif HOW == "narrower mask":
        tl.atomic_add(out + i, v, i < n - 3)
    elif HOW == "where":
        tl.store(out + i, tl.max(tl.where(i >= n, 0, v)))
    elif HOW == "wider mask":
        tl.store(out + i, v, i <= n)
    elif HOW == "other side":
        tl.store(out + i, tl.where(i < n, 0, v))
    elif HOW == "moved":
        tl.store(out + i, tl.flip(v, 0), i < n)
    elif HOW == "as a mask":
        tl.store(out + i, 1, v == 1)
    elif HOW == "scalar branch":  # noqa: SIM102
        if tl.load(x + tl.program_id(0), tl.program_id(0) * 16 + 16 <= n) == 0:
            tl.store(out, 1)


@pytest.mark.each_release
@pytest.mark.parametrize("programs", [4, 200])
@pytest.mark.parametrize(
    "how", ["same mask", "narrower mask", "where", "wider mask", "other side", "moved", "as a mask", "scalar branch"]
)
def test_lanes_that_are_masked_off_again_need_no_check(how, programs, runs):
    x = np.full(programs * 16, 2, np.float32)
    found = found_by("init", edge, (programs,), x, np.zeros_like(x), len(x) - 5, how)
    is_sound = how in ("same mask", "narrower mask", "where")
    assert [finding.sites[0].program for finding in found] == [(programs - 1, 0, 0)] * (not is_sound)
    assert runs == (["screen"] if is_sound else ["screen", "check"])


@pytest.mark.filterwarnings("ignore")
def test_no_finding_of_a_random_kernel_is_screened_out(tmp_path, monkeypatch):
    outcomes = Counter()

    def follow_both_ways(call, schedule, observers):
        selection = check.Selection(call.function)
        is_cleared = selection.screen.verdict(call, schedule) == set()
        selection.screen.verdict = lambda *_: None
        (unscreened := check.MaskedLaneCheck(selection, call, schedule, Hooks())).observe(call)
        outcomes[is_cleared, bool(unscreened.findings)] += 1
        return launch.interpret(call, schedule, observers)

    monkeypatch.setattr(stream, "interpret", follow_both_ways)
    for seed in range(60):
        kernel = RandomKernel(seed)
        (path := tmp_path / f"kernel_{seed}.py").write_text(re.sub(r", other=[\d.]+", "", kernel.source()))
        with emu.device("gfx942", engine="tl"):
            runpy.run_path(str(path))["kernel"][kernel.grid](*kernel.arguments.values(), **kernel.options)
    assert not outcomes[True, True] and outcomes[True, False] >= 10 and outcomes[False, True] >= 10
