"""Missing delays in running kernels. Each rule is tested in tests/isa/test_hazards.py."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.golden.recording.archive import Recording
from emu.notices import notify_once
from tests.support.findings import summary
from tests.support.marks import each_release, slow
from tools.mutation.mutants import reports


@triton.jit
def after_product(x, out, run, TEXT: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    if run:
        product = tl.dot(tl.load(x + tile), tl.load(x + tile))  # product
        tl.store(out + tile, tl.inline_asm_elementwise(TEXT, "=v,v", [product], tl.float32, False, 1))  # assembly


def doubled_product(delay, run=2):
    x, out = np.ones(1024, np.float16), np.zeros(1024, np.float32)
    return lambda: after_product[(1,)](x, out, run, f"{delay}\nv_add_f32 $0, $1, $1", num_warps=1)


@pytest.mark.parametrize(("target", "needed"), [slow("gfx90a", 19), each_release("gfx942", 11), slow("gfx950", 12)])
def test_a_finding_names_both_lines_and_a_fix_that_works(findings, target, needed):
    (finding,) = findings(doubled_product(""), target, "hazard")
    assert summary([finding]) == {("hazard", "assembly", "product")}
    assert [site.instruction[:6] for site in finding.sites] == ["v_add_", "v_mfma"]
    assert finding.message.endswith(f"needed: {needed})") and re.fullmatch(r"register v\d+", finding.place)
    assert not findings(doubled_product("\n".join(re.findall("`(.*?)`", finding.advice))), target, "hazard")


def test_only_code_that_ran_counts_and_each_launch_is_reported(findings):
    counts = [len(findings(doubled_product("", run), check="hazard")) for run in (0, 16, 16, 0)]
    assert counts == [0, 1, 1, 0]


@triton.jit
def with_assembly(x, out, TEXT: tl.constexpr):
    i = tl.arange(0, 32)
    value = tl.inline_asm_elementwise(TEXT, "=&v,v,~{vcc}", [tl.load(x + i)], tl.float32, False, 1)  # assembly
    tl.store(out + i, value * value)  # square


def assembled(text):
    return lambda: with_assembly[(1,)](np.ones(32, np.float32), np.ones(32, np.float32), text, num_warps=1)


def test_assembly_whose_result_the_compiler_uses_too_soon_comes_first(findings):
    (finding,) = findings(assembled("v_sqrt_f32 $0, $1"), "gfx1100", "hazard")
    assert [site.chain[0].text.partition("# ")[2] for site in finding.sites] == ["assembly", "square"]
    assert finding.advice.startswith("put `s_waitcnt_depctr 0xfff` after this instruction")
    assert not findings(assembled("v_sqrt_f32 $0, $1\ns_waitcnt_depctr 0xfff"), "gfx1100", "hazard")


def test_a_doubt_is_a_notice_that_is_given_once(findings, capsys):
    notify_once.cache_clear()
    for _ in range(2):
        assert not findings(assembled("v_cmp_lt_f32 vcc, 0, $1\nv_cndmask_b32 $0, 0, $1, vcc"), check="hazard")
    assert capsys.readouterr().err.count("emu: possible hazard: kernel with_assembly") == 1


def test_the_compilers_own_code_is_checked():
    with Recording(Path(__file__).parents[1] / "golden" / "recordings" / "gfx942") as recording:
        launch = next(launch for launch in recording if launch.kernel.name == "matmul_kernel")
    kernel = replace(launch.kernel, assembly=re.sub(r"s_nop \d+", "", launch.kernel.assembly), launchers={})
    assert set(reports(replace(launch, kernel=kernel))) == {"hazard"}


def test_it_needs_the_isa_engine():
    with pytest.raises(emu.UsageError, match="no waves"):
        emu.device("gfx942", engine="tl", check="hazard")


def test_it_does_not_load_numba():
    program = """
import sys
from emu.checks.check import checks_named
print(len(checks_named(frozenset({"hazard"}), None, None)), "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1", "False"]
