"""The proof that unset registers do not matter. It may fail for sound code, but must never hold for faulty code."""

import random

import numpy as np
import pytest

from emu.isa.amdgcn.registers import EXEC, SCALAR_WORDS, SCC
from emu.isa.amdgcn.unset.halves import Numbering
from emu.isa.amdgcn.unset.kept import kept_halves
from emu.isa.instruction_sets import load_code
from emu.isa.interface import POISON, FreshWaves, Start
from emu.targets import TARGETS
from tests.isa.test_executors_agree import DEFINITIONS, invent, prepare
from tests.support.wave import LANES, Bench

USE = "ds_write_b32 v0, v2"
NARROW, WIDEN = "s_and_saveexec_b64 s[4:5], s[0:1]", "s_or_b64 exec, exec, s[4:5]"
ELSE = "s_xor_b64 s[4:5], exec, s[4:5]", "s_andn2_saveexec_b64 s[4:5], s[4:5]"
SET = "v_mov_b32 v2, v1"


def is_proven(lines, target="gfx942"):
    """Only v0, v1, s[0:3] and EXEC start set."""
    code, size = load_code("\n".join(lines), TARGETS[target]), TARGETS[target].wave_size
    scalars, vectors = np.full((1, SCALAR_WORDS), POISON, np.uint32), np.full((1, 8, size), POISON, np.uint32)
    scalars[:, :4] = scalars[:, EXEC:] = vectors[:, :2] = 0
    ran = {index: code.decode(index) for index in range(len(code.statements))}
    return code.ignores_unset_registers(ran, FreshWaves([0], scalars, vectors, np.zeros(0)), Start(0, []))


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        ([SET, USE], [USE]),
        (["v_add_u32 v3, v1, v4", SET, USE], ["v_add_u32 v2, v1, v4", USE]),
        (["v_mov_b32 v2, s3", USE], ["v_mov_b32 v2, s4", USE]),
        (["s_cmp_eq_u32 s0, 1", "s_cbranch_scc1 .L", ".L:"], ["s_cmp_eq_u32 s4, 1", "s_cbranch_scc1 .L", ".L:"]),
        ([SET, "s_cbranch_scc1 .L", ".L:", USE], ["s_cbranch_scc1 .L", SET, ".L:", USE]),
        ([SET, ".L:", USE, "s_cbranch_scc1 .L"], [SET, ".L:", USE, "v_mov_b32 v2, v3", "s_cbranch_scc1 .L"]),
        ([NARROW, SET, USE, WIDEN], [NARROW, SET, WIDEN, USE]),
        ([NARROW, WIDEN, SET, NARROW, WIDEN, USE], [NARROW, "s_mov_b32 s5, 0", WIDEN, SET, "s_mov_b64 exec, -1", USE]),
        ([NARROW, *ELSE, WIDEN, SET, NARROW, WIDEN, USE], [NARROW, ELSE[0], SET, ELSE[1], USE]),
        (["s_mov_b64 exec, s[2:3]"], ["s_mov_b64 exec, s[4:5]"]),
        (
            [SET, NARROW, "v_readfirstlane_b32 s6, v2", "v_mov_b32 v2, s6", USE],
            [NARROW, SET, "v_readfirstlane_b32 s6, v2", "v_mov_b32 v2, s6", USE],
        ),
        (["v_mov_b32_dpp v2, v1 row_shr:1 bound_ctrl:1", USE], ["v_mov_b32_dpp v2, v1 row_shr:1", USE]),
        (["v_mov_b32_dpp v2, v1 row_mirror", USE], [NARROW, "v_mov_b32_dpp v2, v1 row_mirror", USE]),
        (
            ["v_mov_b32_sdwa v2, v1 dst_sel:BYTE_1 dst_unused:UNUSED_PAD", USE],
            ["v_mov_b32_sdwa v2, v1 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE", USE],
        ),
        (
            ["v_fma_mixlo_f16 v2, v1, v1, v1", "v_fma_mixhi_f16 v2, v1, v1, v1", USE],
            ["v_fma_mixlo_f16 v2, v1, v1, v1", USE],
        ),
        (
            ["v_mov_b32 v4, 0", "v_pk_mul_f32 v[2:3], v[0:1], v[4:5] op_sel_hi:[1,0]", "ds_write_b64 v0, v[2:3]"],
            ["v_mov_b32 v4, 0", "v_pk_mul_f32 v[2:3], v[0:1], v[4:5]", "ds_write_b64 v0, v[2:3]"],
        ),
        (
            ["v_mov_b32 v4, 0", "v_mad_u64_u32 v[2:3], s[4:5], v0, v1, v[4:5]", USE],
            ["v_mov_b32 v4, 0", "v_mad_u64_u32 v[2:3], s[4:5], v0, v1, v[4:5]", "ds_write_b32 v0, v3"],
        ),
        (
            ["v_writelane_b32 v3, s0, 5", "v_readlane_b32 s4, v3, 5", "v_mov_b32 v2, s4", USE],
            ["v_writelane_b32 v3, s0, 5", "v_readlane_b32 s4, v3, 6", "v_mov_b32 v2, s4", USE],
        ),
        (["s_nop 0"], ["s_setpc_b64 s[0:1]"]),
    ],
)
def test_what_is_proven(sound, faulty):
    assert (is_proven([*sound, "s_endpgm"]), is_proven([*faulty, "s_endpgm"])) == (True, False)


def random_line(rng):
    v, w = (f"v{rng.randint(1, 3)}" for _ in range(2))
    s, t = (rng.choice(["s[0:1]", "s[2:3]", "s[4:5]", "s[4:5]", "s[6:7]"]) for _ in range(2))
    written, saved, lane = f"v{rng.randint(2, 3)}", rng.choice(["s[4:5]", "s[4:5]", "s[6:7]"]), rng.choice([0, 7])
    logic, picks = (
        rng.choice(["and", "or", "xor", "andn2"]),
        [f"[{rng.randint(0, 1)},{rng.randint(0, 1)}]" for _ in "lh"],
    )
    return rng.choice(
        [
            *[f"v_mov_b32 {written}, v1", f"s_{logic}_saveexec_b64 {saved}, {s}", f"s_{logic}_b64 exec, exec, {s}"] * 3,
            f"s_{logic}_b64 {saved}, exec, {t}",
            f"s_{logic}_b64 exec, {s}, exec",
            f"s_mov_b64 {saved}, exec",
            f"s_mov_b64 exec, {rng.choice([s, '-1'])}",
            f"v_add_u32 {written}, {v}, {w}",
            f"v_cmp_lt_u32_e64 {saved}, {v}, {w}",
            f"v_cmpx_lt_u32_e64 {saved}, v0, {w}",
            f"v_mov_b32_dpp {written}, {v} {rng.choice(['row_mirror', 'row_shr:1', 'row_shr:1 bound_ctrl:1'])}",
            f"v_pk_add_f32 v[2:3], v[0:1], v[2:3] op_sel:{picks[0]} op_sel_hi:{picks[1]}",
            f"v_pk_mov_b32 v[2:3], v[2:3], v[0:1] op_sel:{picks[0]}",
            f"v_mad_u64_u32 v[2:3], {saved}, v0, v1, v[2:3]",
            f"v_writelane_b32 {written}, s{rng.choice([0, 4])}, {lane}",
            f"v_readlane_b32 s{rng.randint(4, 5)}, {v}, {lane}",
        ]
    )


def memory_after(lines, fill):
    bench, generator = Bench("stepper"), np.random.default_rng(0)
    bench.v[:8], bench.s[:8] = fill, fill
    bench.v[0], bench.v[1], bench.s[:4] = (
        4 * LANES,
        generator.integers(256, size=64),
        generator.integers(1 << 32, size=4),
    )
    bench.run("\n".join(lines))
    return bench.lds.tobytes()


def test_random_code_that_is_proven_gives_one_result_whatever_is_unset():
    rng, proven = random.Random(0), 0
    for _ in range(1500):
        lines = [NARROW] * rng.randint(0, 1) + [random_line(rng) for _ in range(rng.randint(1, 6))]
        lines += ["s_mov_b64 exec, -1"] * rng.randint(0, 1) + [USE]
        if is_proven(lines):
            proven += 1
            assert memory_after(lines, 1) == memory_after(lines, 0xC7C7C7C7), lines
    assert proven > 100


@pytest.mark.parametrize("target", sorted({name.split()[1] for name in DEFINITIONS}))
def test_what_is_not_found_to_be_kept_is_replaced_on_any_data(target):
    numbering, wrong = Numbering(256), []
    for seed, name in enumerate(name for name in DEFINITIONS if name.split()[1] == target):
        instruction, text = invent(name, 0.3, random.Random(seed))
        only_written = numbering.halves(instruction.writes) & ~numbering.halves(instruction.reads)
        replaced = only_written & ~kept_halves(instruction, numbering, TARGETS[target].wave_size)
        results = []
        for fill in (0x1234, 0xEDCB):
            prepare(bench := Bench("stepper", target=target), name, 1)  # with all lanes active
            scalars, vectors = bench.s[:SCC, None].view(np.uint16), bench.v.view(np.uint16)
            halves = [half for word in scalars for half in (word[:1], word[1:])]
            halves += [None] * 2 * (SCALAR_WORDS - SCC) + [word[side::2] for word in vectors[:80] for side in (0, 1)]
            chosen = [(n, half) for n, half in enumerate(halves) if half is not None and n // 2 not in (EXEC, EXEC + 1)]
            for half in (half for n, half in chosen if only_written >> n & 1):
                half[:] = fill
            bench.execute(instruction)
            results.append([half.tolist() for n, half in chosen if replaced >> n & 1])
        wrong += [text] * (results[0] != results[1])
    assert wrong == []
