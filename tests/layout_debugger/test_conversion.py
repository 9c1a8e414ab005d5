import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import emu
from emu.layout_debugger import convert, show
from tests.support.layouts import COLUMNS, ROWS, blocked, linear, register_layouts, shared_layouts, swizzled
from tests.support.targets import six_targets

LANES = [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16], [1, 0]]
WAVES = [[2, 0], [4, 0]]


@pytest.mark.parametrize("target", six_targets(quick=("gfx942", "gfx1201", "gfx1250")))
@settings(max_examples=12, phases=[Phase.generate])
@given(data=st.data())
def test_random_conversions_verify(target, data):
    shape = data.draw(st.tuples(*[st.sampled_from([16, 32, 64])] * 2))
    layouts = register_layouts(target, shape, data.draw(st.sampled_from([4, 2, 1, 8])))
    dtype, via = data.draw(st.sampled_from(["f16", "f32", "e5m2", "i64"])), data.draw(st.none() | shared_layouts)
    conversion = convert(data.draw(layouts), data.draw(layouts), shape, dtype=dtype, target=target, via=via)
    assert conversion.verified, str(conversion)


@pytest.mark.parametrize(
    ("destination", "moves"),
    [
        (linear([[8, 0], [16, 0]], LANES, WAVES), "nothing"),
        (linear([[16, 0], [8, 0]], LANES, WAVES), "registers"),
        (linear([[8, 0], [16, 0]], LANES[::-1], WAVES), "lanes"),
        (linear([[8, 0], [16, 0]], LANES, WAVES[::-1]), "waves"),
    ],
)
def test_the_widest_boundary(destination, moves):
    conversion = convert(ROWS, destination, "32x32")
    assert (conversion.moves, conversion.verified) == (moves, True)
    assert (conversion.barriers, conversion.lds_bytes) == ((1, 4096) if moves == "waves" else (0, 0))
    assert bool(conversion.instructions) == (moves != "nothing")


@pytest.mark.each_release
def test_a_copy_in_each_wave_spares_the_crossing():
    everywhere = linear([[2, 0], [4, 0], [8, 0], [16, 0]], LANES, [[0, 0], [0, 0]])
    assert [convert(*pair, "32x32").moves for pair in ((everywhere, ROWS), (ROWS, everywhere))] == [
        "registers",
        "waves",
    ]


@pytest.mark.each_release
@pytest.mark.parametrize(
    "shared", [swizzled(2, 2, 4, kind="amd_rotating"), "#ttg.padded_shared<[32:+2] {order = [0, 1], shape = [32, 32]}>"]
)
def test_compiled_code_agrees_with_a_shared_layouts_table(shared):
    assert convert(ROWS, shared, "32x32", dtype="i8").verified and convert(shared, COLUMNS, "32x32").verified


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_a_wrong_swizzle_constant_is_reported(dtype):
    """Each read's address is the first one's XOR a constant. One now reads two columns further than it should."""
    route, size = {"via": swizzled(1, 1, 32), "dtype": dtype}, 4 if dtype == "f32" else 1
    assembly = convert(ROWS, COLUMNS, "32x32", **route).assembly
    *_, constant = re.finditer(rf"(v_x\w+ v\d+, (?:v\d+, )?){8 * size}\b", assembly)
    planted = assembly[: constant.start()] + f"{constant[1]}{10 * size}" + assembly[constant.end() :]
    conversion, places = convert(ROWS, COLUMNS, "32x32", assembly=planted, **route), show(COLUMNS, "32x32").places
    assert not conversion.verified and conversion.misplaced_count == 256
    for row in conversion.misplaced:
        other = [row["element"][0], row["element"][1] ^ 2]
        assert 8 <= row["element"][1] < 16 and row["instead"] == other
        assert ([row["belongs"]], row["went"]) == (places(row["element"]), places(other))
    assert "element [0, 8] belongs in wave 0, lane 0, register 1, which holds element [0, 10]" in str(conversion)
    assert "it went to wave 1, lane 0, register 1" in str(conversion)


def test_a_deleted_barrier_loses_elements():
    assembly = convert(ROWS, COLUMNS, "32x32").assembly.replace("s_barrier", "s_nop 0")
    conversion = convert(ROWS, COLUMNS, "32x32", assembly=re.sub(r"s_waitcnt.*", "s_nop 0", assembly))
    assert conversion.misplaced and all(row["instead"] is None and not row["went"] for row in conversion.misplaced)


@pytest.mark.parametrize(("dtype", "size"), [("f64", 8), ("f32", 4), ("i8", 1)])
def test_following_an_element(dtype, size):
    hops = convert(ROWS, COLUMNS, "32x32", dtype=dtype, via=swizzled(1, 1, 32)).follow((3, 5))
    places = [place for hop in hops for place in hop["places"]]
    address = (3 * 32 + (5 ^ 3)) * size
    assert [place for place in places if "bank" in place] == [{"address": address, "bank": address // 4 % 32}]
    assert [(place["wave"], place["lane"]) for place in (places[0], places[-1])] == [(1, 37), (2, 35)]


@pytest.mark.parametrize(
    ("destination", "options", "cause"),
    [
        (blocked([1, 1], [2, 32], [2, 1]), {}, "4 waves .* for 2"),
        (blocked([1, 1], [1, 32], [4, 1]), {}, "32 lanes, but gfx942"),
        (COLUMNS, {"via": COLUMNS}, "must be a shared one"),
        (COLUMNS, {"dtype": "f31"}, "unknown element type 'f31'"),
        (COLUMNS, {"via": swizzled(), "shape": "256x256"}, "262,144 bytes of LDS"),
    ],
)
def test_a_conversion_that_cannot_be(destination, options, cause):
    with pytest.raises(emu.UsageError, match=cause):
        convert(ROWS, destination, **{"shape": np.array([32, 32])} | options)
