"""Loads into half a register. RDNA keeps the other half, and CDNA, whose registers have ECC, clears it."""

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.isa.amdgcn.registers import EXEC
from emu.isa.instruction_sets import load_code
from emu.targets import TARGETS
from tests.support.targets import CDNA, SIX_TARGETS
from tests.support.wave import Bench

OLD = 0x12345678
KEEPING = ("gfx1100", "gfx1201")
# By what they read: the names in vector memory before gfx11 and since, and in LDS.
NAMES = {"u1": ("ubyte", "u8", "u8"), "i1": ("sbyte", "i8", "i8"), "u2": ("short", "b16", "u16")}
ADDRESSES = {
    "global": "v0, s[4:5]",
    "flat": "v[2:3]",
    "buffer": "v0, s[4:7], s8 offen",
    "scratch": "v0, off",
    "ds": "v0",
}


def mnemonic(target, segment, dtype, d16):
    old, new, in_lds = NAMES[dtype]
    if segment == "ds":
        return f"ds_{'read' if target in CDNA else 'load'}_{in_lds}_{d16}"
    return f"{segment}_load_{old}_{d16}" if target in CDNA else f"{segment}_load_{d16}_{new}"


def loaded(target, values, d16):
    halves = np.full(len(values), OLD if target in KEEPING else 0, np.uint32).view(np.uint16).reshape(-1, 2)
    halves[:, int(d16 == "d16_hi")] = values.astype(np.uint16)
    return halves.view(np.uint32).ravel()


def check_load(executor, target, segment, dtype, d16):
    wave = Bench(executor, target=target)
    words, offsets = np.random.default_rng(0).integers(0, 1 << 32, wave.size, np.uint32), 4 * np.arange(wave.size)
    start = wave.map(words)
    wave.set_pair(4, start)
    wave.s[6:9] = (
        (0x7FFFFFFE, 0x31027000 if target in KEEPING else 0x27000, 0) if target != "gfx1250" else (1 << 20, 0, 0)
    )
    wave.lds[: words.nbytes] = words.view(np.uint8)
    wave.put(0, 0 if segment == "scratch" else offsets, np.uint32)
    wave.put(2, start + offsets, np.uint64)
    wave.put(5, words)
    wave.put(10, OLD, np.uint32)
    if segment == "scratch":
        wave.run("scratch_store_dword v0, v5, off")
    wave.s[EXEC] &= ~np.uint32(2)
    wave.run(f"{mnemonic(target, segment, dtype, d16)} v10, {ADDRESSES[segment]} offset:2")
    expected = loaded(target, words.view(dtype).reshape(wave.size, -1)[:, 2 // np.dtype(dtype).itemsize], d16)
    expected[1] = OLD
    np.testing.assert_array_equal(wave.v[10], expected)


@pytest.mark.parametrize("segment", ADDRESSES)
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_every_load_on_the_stepper(target, segment):
    for dtype in NAMES:
        for d16 in ("d16", "d16_hi"):
            check_load("stepper", target, segment, dtype, d16)


@pytest.mark.parametrize("segment", ADDRESSES)
def test_native_code(segment):
    check_load("native", "gfx942", segment, "i1", "d16")
    check_load("native", "gfx1250", segment, "u2", "d16_hi")


@pytest.mark.parametrize("segment", ["global", "ds"])
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_what_is_cleared_is_declared_as_written(target, segment):
    text = f"{mnemonic(target, segment, 'u2', 'd16_hi')} v10, {ADDRESSES[segment]}"
    instruction = load_code(text, TARGETS[target]).decode(0)
    assert [registers.half for registers in instruction.writes] == ["h" if target in KEEPING else ""]
    is_in_doubt = segment == "ds" and target not in KEEPING
    assert instruction.declaration.fidelity.kind == ("unverified" if is_in_doubt else "exact")


def test_a_half_cannot_go_straight_to_lds():
    with pytest.raises(emu.UnsupportedError):
        Bench("stepper").run("buffer_load_short_d16_hi v0, s[4:7], 0 offen lds")


@triton.jit
def pack_pairs(x, out, TEXT: tl.constexpr):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.inline_asm_elementwise(TEXT, "=&v,v", [x + 2 * i], tl.int32, False, 1))


@pytest.mark.parametrize(("target", "kept"), [("gfx942", 0xFFFF0000), ("gfx1100", 0xFFFFFFFF)])
def test_two_loads_fill_a_register_only_on_rdna(target, kept):
    x, out = np.arange(1, 129, dtype=np.int16), np.zeros(64, np.uint32)
    text = """global_load_short_d16 $0, $1, off
        s_waitcnt vmcnt(0)
        global_load_short_d16_hi $0, $1, off offset:2
        s_waitcnt vmcnt(0)"""
    with emu.device(target):
        pack_pairs[(1,)](x, out, text, num_warps=1)
    np.testing.assert_array_equal(out, x.view(np.uint32) & kept)
