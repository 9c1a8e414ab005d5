import inspect

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.layout_debugger import break_at, explain, show_operand
from tests.support.layouts import swizzled


@triton.jit
def product(a, b, out):
    index = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)[None, :]
    tl.store(out + index, tl.dot(tl.load(a + index), tl.load(b + index)))


@triton.jit
def count_up(x, out, steps):
    i = tl.arange(0, 256)
    value = tl.load(x + i)
    for _ in range(steps):
        value = value * value + 1  # squares
    tl.store(out + i, value + tl.sum(value))


def squaring_line():
    lines, first = inspect.getsourcelines(count_up.fn)
    return first + next(number for number, line in enumerate(lines) if "# squares" in line)


@pytest.mark.each_release
def test_a_matrix_instructions_operands_as_tiles(gpu):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 16, 16)).astype(np.float16)
    seen = {}

    def look(wave):
        result, *inputs = wave.operands
        name = wave.instruction.split()[0]
        seen["inputs"] = [
            wave.tile(show_operand(name, n), at, dtype="f16") for n, at in zip("AB", inputs, strict=False)
        ]
        assert wave.step() and wave.active.all() and wave.program_id == (0, 0, 0)
        seen["result"] = wave.tile(show_operand(name, "D"), result)

    with break_at("v_mfma*", look):
        product[(1,)](a, b, out := np.zeros((16, 16), np.float32), num_warps=1)
    # The compiler computes the transposed product.
    assert (seen["inputs"][0] == b.T).all() and (seen["inputs"][1] == a.T).all()
    assert (seen["result"] == (a @ b).T).all() and (out == a @ b).all()


@pytest.mark.each_release
def test_lds_as_a_tile(gpu):
    a, tiles = np.arange(256, dtype=np.float16).reshape(16, 16), []
    with explain() as explanation, break_at("v_mfma*", lambda wave: tiles.append(wave.lds("f16"))):
        product[(1,)](a, a, np.zeros((16, 16), np.float32), num_warps=1)
    trips = explanation.as_json()["kernels"][0]["transfers"]
    shared = [trip["shared"] for trip in trips if trip["shared"]]
    with break_at("v_mfma*", lambda wave: tiles.extend(wave.tile(item, 0, "16x16", dtype="f16") for item in shared)):
        product[(1,)](a, a, np.zeros((16, 16), np.float32), num_warps=1)
    assert (np.sort(tiles[0][:256]) == a.ravel()).all() and any((tile == a).all() for tile in tiles[1:])


def test_a_line_stops_each_wave_on_each_pass_and_stepping_changes_nothing(each_gpu):
    x, (plain, stepped), stops = np.arange(256, dtype=np.int32), np.zeros((2, 256), np.int32), []

    def look(wave):
        stops.append((wave.number, wave.line))
        if wave.number == 1 and len([stop for stop in stops if stop[0] == 1]) == 2:
            while wave.step():
                pass
            stops.append((wave.number, wave.instruction[:9]))

    count_up[(1,)](x, plain, 3)
    with break_at(f"test_breakpoints.py:{squaring_line()}", look):
        count_up[(1,)](x, stepped, 3)
    line = f"{__file__}:{squaring_line()}"
    assert [stops.count((wave, line)) for wave in range(4)] == [3, 2, 3, 3] and (1, "s_barrier") in stops
    assert (plain == stepped).all() and each_gpu.launches[-1].counts == each_gpu.launches[0].counts


def test_a_wave_that_waits_at_a_barrier_stops_once():
    waves = []
    with emu.device("gfx1201"), break_at("s_barrier_wait", lambda wave: waves.append(wave.number)):
        kernel = count_up[(1,)](np.zeros(256, np.int32), np.zeros(256, np.int32), 2)
    assert waves and sorted(waves) == sorted([0, 1, 2, 3] * kernel.asm["amdgcn"].count("s_barrier_wait"))


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda wave: wave.read("v200"), "no v200"),
        (lambda wave: wave.read("x1"), "names no register"),
        (lambda wave: wave.read("v0", "f64"), "cannot be cut"),
        (lambda wave: wave.tile(swizzled(), 0, "64x64"), "do not lie within"),
        (lambda wave: wave.tile(show_operand("v_mfma_f32_16x16x16_f16", "D"), "v0"), "4 elements in each"),
    ],
)
def test_an_error_in_a_callback_ends_only_that_launch(gpu, misuse, cause):
    x, out = np.ones((2, 256), np.int32)
    with pytest.raises(emu.UsageError, match=cause), break_at("s_endpgm", misuse):
        count_up[(1,)](x, out, 2)
    count_up[(1,)](x, out, 2)
    assert (out == 5 * 257).all()


def test_a_wave_cannot_be_kept_and_a_missed_breakpoint_is_told(gpu, capsys):
    kept = []
    with break_at("s_endpgm", kept.append), break_at("nowhere.py:1", kept.append):
        count_up[(1,)](*np.ones((2, 256), np.int32), 2)
    assert len(kept) == 4 and "no wave got to the breakpoint at nowhere.py:1" in capsys.readouterr().err
    with pytest.raises(emu.UsageError, match="moved on"):
        kept[0].read("v0")
