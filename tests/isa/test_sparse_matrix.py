"""SMFMAC and SWMMAC: on registers, in kernels, and through `emu.isa.mma`.

The places of the operands are stated here again, lane by lane, as AMD's manuals and calculator give them.
"""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.isa import matrix_instructions, mma
from emu.isa.amdgcn.registers import EXEC
from emu.isa.instruction_sets import load_code
from emu.isa.interface import Kind
from emu.layouts import matrix_operand
from emu.targets import TARGETS
from tests.support.matrix_model import DTYPES, dot_product
from tests.support.targets import FOUR_TARGETS
from tests.support.wave import Bench, as_words

pytestmark = pytest.mark.filterwarnings("ignore::emu.UnverifiedWarning")

FORMS = [(target, name) for target in FOUR_TARGETS for name in matrix_instructions(target, sparse=True)]
PAIRS = np.array([*itertools.combinations(range(4), 2)])
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items() if name != "tf32"}
FIRST_REGISTERS = {"D": 0, "A": 20, "B": 40, "index": 60}
FP16_OVERFLOW = 0x8003F0


def bits_of(dtype):
    return 4 if dtype.name.endswith("int4") else 8 * dtype.itemsize


def codes_of(array):
    return array.view(f"u{array.itemsize}").astype(np.uint64) & (1 << bits_of(array.dtype)) - 1


class Problem:
    """A tile's operands. A is its kept values, with the position of each among its four k."""

    def __init__(self, target, name, draw=lambda rng, shape: rng.integers(-2, 3, shape), type_choices=(0, 0)):
        self.target, self.name, rng = target, name, np.random.default_rng(0)
        self.form = form = matrix_instructions(target, sparse=True)[name]
        self.kept = draw(rng, (form.m, form.k // 2)).astype(form.a_dtypes[type_choices[0]])
        self.b = draw(rng, (form.k, form.n)).astype(form.b_dtypes[type_choices[1]])
        self.c = draw(rng, (form.m, form.n)).astype(form.c_dtype)
        self.positions = rng.choice(PAIRS, (form.m, form.k // 4)).reshape(form.m, -1)
        self.lanes = np.arange(TARGETS[target].wave_size)[:, None]

    @property
    def ks(self):
        return np.arange(self.form.k // 2) // 2 * 4 + self.positions

    @property
    def a(self):
        whole = np.zeros((self.form.m, self.form.k), self.kept.dtype)
        np.put_along_axis(whole, self.ks, self.kept, 1)
        return whole

    def product(self):
        return self.a.astype(np.float64) @ self.b.astype(np.float64) + self.c.astype(np.float64)

    def runs(self):
        """How many consecutive kept values, indices and elements of B a lane has before the next lanes take over."""
        form, bits = self.form, bits_of(self.b.dtype)
        if self.target == "gfx1250":
            return {16: (8, 16, 16), 8: (16, 32, 32)}[bits]
        if self.target == "gfx1201":
            return {(16, 32): (4, 4, 8), (8, 32): (8, 8, 16), (4, 32): (8, 8, 16), (4, 64): (16, 16, 32)}[bits, form.k]
        whole_lane = form.m * form.k // 2 // 64
        return whole_lane, whole_lane, {16: 8, 8: 16}[bits]

    def dealt(self, rows, run):
        """[lane, item] from [row, k]."""
        group, row = np.divmod(self.lanes, len(rows))
        turn, within = np.divmod(np.arange(rows.size // len(self.lanes)), run)
        return rows[row, (turn * (len(self.lanes) // len(rows)) + group) * run + within]

    def result_places(self):
        """The row and the column of each [lane, item] of C and D."""
        rows, columns = np.indices(self.c.shape)
        return tuple(self.dealt(table.T, 4 if len(self.lanes) == 64 else 8) for table in (rows, columns))

    def registers(self, index_set=0):
        a_run, index_run, b_run = self.runs()
        indices = self.dealt(self.positions, index_run)
        # The other sets are zeros, which would be refused.
        indices = np.pad(indices, [(0, 0), (index_set * indices.shape[1], 0)])
        return {
            "D": as_words(codes_of(self.c)[self.result_places()], bits_of(self.c.dtype)),
            "A": as_words(self.dealt(codes_of(self.kept), a_run), bits_of(self.kept.dtype)),
            "B": as_words(self.dealt(codes_of(self.b).T, b_run), bits_of(self.b.dtype)),
            "index": as_words(indices, 2),
        }

    def text(self, modifiers=""):
        operands = [
            f"v[{FIRST_REGISTERS[key]}:{FIRST_REGISTERS[key] + len(words) - 1}]"
            for key, words in self.registers().items()
        ]
        signs = [int(tile.dtype.name.startswith("int")) for tile in (self.kept, self.b)]
        return f"{self.name} {', '.join(operands)} {modifiers}" + " neg_lo:[{},{},0]".format(*signs) * (
            "_iu" in self.name
        )

    def result(self, words):
        """From [register, lane]."""
        items = np.ascontiguousarray(words.T).view(self.form.d_dtype)
        d = np.empty(self.c.shape, self.form.d_dtype)
        d[self.result_places()] = items[:, : d.size // len(self.lanes)]
        return d

    def run(self, executor, modifiers="", index_set=0, mode=0x3F0):
        return self.run_on(Bench(executor, mode, self.target), modifiers, index_set)

    def run_on(self, wave, modifiers="", index_set=0):
        for key, words in self.registers(index_set).items():
            wave.v[FIRST_REGISTERS[key] :][: len(words)] = words
        wave.s[EXEC] = 1
        wave.run(self.text(modifiers))
        assert not wave.declined
        return self.result(wave.v[:16])


def test_the_instructions_of_each_target():
    counts = {target: len(matrix_instructions(target, sparse=True)) for target in ("gfx90a", "gfx1100", *FOUR_TARGETS)}
    assert counts == {"gfx90a": 0, "gfx1100": 0, "gfx942": 14, "gfx950": 28, "gfx1201": 11, "gfx1250": 14}
    exact = [case for case in FORMS if matrix_instructions(case[0], sparse=True)[case[1]].fidelity == "exact"]
    assert exact == [*itertools.product(("gfx942", "gfx950"), ("v_smfmac_i32_16x16x64_i8", "v_smfmac_i32_32x32x32_i8"))]


@pytest.mark.parametrize(("target", "name"), FORMS)
def test_every_form_is_a_matrix_product(target, name):
    # Sums of such small integers are exact in every type.
    problem = Problem(target, name)
    np.testing.assert_array_equal(problem.run("stepper").astype(np.float64), problem.product())
    np.testing.assert_array_equal(mma(target, name, problem.a, problem.b, problem.c), problem.product())


@pytest.mark.parametrize(("target", "name"), FORMS)
def test_matrix_operand_gives_the_same_places(target, name):
    problem = Problem(target, name, lambda rng, shape: rng.integers(-8, 8, shape))
    tiles = {
        "A": codes_of(problem.kept),
        "B": codes_of(problem.b),
        "C": codes_of(problem.c),
        "index": problem.positions,
    }
    registers = problem.registers()
    for key, tile in tiles.items():
        layout, words = matrix_operand(target, name, key), registers["D" if key == "C" else key]
        found = words[layout.register, layout.lane] >> layout.low_bit & (1 << layout.bit_width) - 1
        np.testing.assert_array_equal(found[0], tile, key)


@pytest.mark.parametrize(
    ("target", "name", "operand", "element", "place"),
    [
        # AMD's Matrix Instruction Calculator.
        ("gfx942", "v_smfmac_f32_16x16x32_f16", "index", (2, 14), (0, 50, 4)),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", "A", (3, 9), (2, 3, 16)),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", "B", (10, 5), (1, 21, 0)),
        # CDNA4 manual, 7.5.1.3.
        ("gfx950", "v_smfmac_f32_16x16x64_f16", "B", (43, 2), (5, 18, 16)),
        ("gfx950", "v_smfmac_i32_32x32x64_i8", "B", (53, 17), (5, 49, 8)),
        # CDNA5 manual, 7.12.4.
        ("gfx1250", "v_swmmac_f32_16x16x64_f16", "B", (49, 1), (8, 17, 16)),
        ("gfx1250", "v_swmmac_f32_16x16x64_f16", "index", (7, 19), (0, 23, 6)),
    ],
)
def test_published_places(target, name, operand, element, place):
    layout = matrix_operand(target, name, operand)
    assert tuple(part[0][element] for part in (layout.register, layout.lane, layout.low_bit)) == place


def spread(rng, shape):
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(-4, 5, shape)).clip(-200, 200)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gfx942", "v_smfmac_f32_32x32x16_f16"),
        ("gfx942", "v_smfmac_f32_16x16x64_fp8_bf8"),
        ("gfx950", "v_smfmac_f32_16x16x64_bf16"),
        ("gfx950", "v_smfmac_f32_32x32x64_bf8_fp8"),
        ("gfx1201", "v_swmmac_f16_16x16x32_f16"),
        ("gfx1201", "v_swmmac_f32_16x16x32_fp8_fp8"),
    ],
)
def test_the_kept_products_round_as_dense_ones(executor, target, name):
    problem = Problem(target, name, spread)
    problem.kept[problem.kept == 0] = 1
    problem.b[5, 3] = np.nan
    d = problem.run(executor)
    np.testing.assert_array_equal(codes_of(mma(target, name, problem.a, problem.b, problem.c)), codes_of(d))
    # Only the rows that pick the NaN get it.
    assert np.isnan(d[:, 3]).tolist() == (problem.ks == 5).any(1).tolist()
    types = {"a_type": problem.kept.dtype, "b_type": problem.b.dtype, "cd_type": problem.c.dtype}
    for row, column in itertools.product(range(problem.form.m), (0, 3, 14)):
        values = {"a": problem.kept[row], "b": problem.b[problem.ks[row], column], "c": problem.c[row, column, None]}
        fields = {key: " ".join(f"{code:x}" for code in codes_of(items)) for key, items in values.items()}
        expected = dot_product(target, fields | {key: TYPE_NAMES[dtype] for key, dtype in types.items()})
        assert codes_of(d)[row, column] == expected


def test_gfx1250_rounds_the_exact_sum_once(executor):
    problem = Problem("gfx1250", "v_swmmac_f16_16x16x128_fp8_fp8", lambda rng, shape: spread(rng, shape) / 4)
    np.testing.assert_array_equal(problem.run(executor), problem.product().astype(np.float16))


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "index_set"),
    [
        ("gfx942", "v_smfmac_f32_16x16x32_f16", "abid:3", 3),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", "cbsz:1 abid:3", 0),
        ("gfx942", "v_smfmac_i32_32x32x32_i8", "abid:3", 1),
        ("gfx950", "v_smfmac_f32_32x32x32_f16", "abid:1", 1),
        ("gfx950", "v_smfmac_i32_16x16x128_i8", "abid:1", 0),
        ("gfx1201", "v_swmmac_i32_16x16x32_iu4", "index_key:1", 1),
    ],
)
def test_modifiers_pick_the_set_of_indices(target, name, modifiers, index_set):
    problem = Problem(target, name)
    np.testing.assert_array_equal(problem.run("stepper", modifiers, index_set), problem.product())


@pytest.mark.parametrize("type_choices", [(0, 1), (1, 0)])
@pytest.mark.parametrize(
    ("target", "name"), [("gfx1201", "v_swmmac_i32_16x16x64_iu4"), ("gfx1250", "v_swmmac_i32_16x16x128_iu8")]
)
def test_integers_may_be_signed_or_unsigned(target, name, type_choices):
    problem = Problem(target, name, lambda rng, shape: rng.integers(-128, 128, shape), type_choices)
    np.testing.assert_array_equal(problem.run("stepper"), problem.product())


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "mode"),
    [
        ("gfx942", "v_smfmac_i32_16x16x64_i8", "", FP16_OVERFLOW),
        ("gfx1201", "v_swmmac_i32_16x16x32_iu8", "clamp", 0x3F0),
        ("gfx1250", "v_swmmac_i32_16x16x128_iu8", "clamp", 0x3F0),
    ],
)
def test_integer_sums_wrap_or_saturate(executor, target, name, modifiers, mode):
    problem = Problem(target, name, lambda rng, shape: rng.integers(0, 128, shape))
    problem.c[:8] = 2**31 - 1
    exact = problem.product().astype(np.int64)
    np.testing.assert_array_equal(problem.run("stepper"), exact.astype(np.int32))
    np.testing.assert_array_equal(problem.run(executor, modifiers, mode=mode), np.minimum(exact, 2**31 - 1))


def test_rdna4_saturates_after_each_half():
    problem = Problem("gfx1201", "v_swmmac_i32_16x16x32_iu8", lambda rng, shape: np.ones(shape))
    problem.c[:], problem.kept[:, 8:] = 2**31 - 1, -1
    assert (problem.run("stepper", "clamp") == 2**31 - 1 - 8).all()


def test_rdna4_negates_b_by_the_half_of_the_kept_value():
    problem = Problem("gfx1201", "v_swmmac_f32_16x16x32_f16")
    d = problem.run("stepper", "neg_hi:[0,1,0]")
    problem.kept[:, 1::2] *= -1
    np.testing.assert_array_equal(d, problem.product())


@pytest.mark.parametrize("pair", [(2, 1), (3, 3), (0, 0)])
def test_indices_that_do_not_rise_are_refused_unless_they_place_zeros(executor, pair):
    problem = Problem("gfx1250", "v_swmmac_f16_16x16x128_fp8_fp8")
    problem.positions[9, 22:24], problem.kept[9, 22:24] = pair, (0, 1)
    with pytest.raises(emu.UnsupportedError, match="first index of each pair to be less than the second"):
        problem.run(executor)
    problem.kept[9, 23] = 0
    np.testing.assert_array_equal(problem.run(executor), problem.product())


@pytest.mark.parametrize(
    ("target", "name", "modifiers", "message"),
    [
        ("gfx1250", "v_swmmac_f32_16x16x64_f16", "index_key:1", "index_key:1 is undefined"),
        ("gfx1250", "v_swmmac_f32_16x16x64_f16", "neg_lo:[1,0,0]", "cannot negate A or B"),
        ("gfx1201", "v_swmmac_f32_16x16x32_f16", "neg_lo:[0,0,1]", "cannot negate C"),
        ("gfx942", "v_smfmac_f32_16x16x32_f16", "blgp:1", "unknown modifier blgp"),
    ],
)
def test_undefined_modifiers_are_refused(target, name, modifiers, message):
    with pytest.raises(emu.UnsupportedError, match=message):
        Problem(target, name).run("stepper", modifiers)


def test_the_destination_is_declared_as_read_too():
    instruction = load_code("v_smfmac_f32_16x16x32_f16 a[0:3], v[4:5], v[8:11], v12", TARGETS["gfx942"]).decode(0)
    assert instruction.declaration.kind is Kind.MATRIX
    assert [*map(str, instruction.reads)] == ["a[0:3]", "v[4:5]", "v[8:11]", "v12"]
    assert [*map(str, instruction.writes)] == ["a[0:3]"]


@triton.jit
def on_registers(registers, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, LANES: tl.constexpr):
    """Each lane has 64 words of `registers`."""
    tl.inline_asm_elementwise(TEXT, CONSTRAINTS, [registers + 64 * tl.arange(0, LANES)], tl.int32, False, 1)


def launch(problem, waits_for_indices=True):
    """With fixed registers, since Triton's inline assembly has no operands of so many."""
    lanes, is_cdna = len(problem.lanes), len(problem.lanes) == 64
    memory = np.zeros((lanes, 64), np.uint32)
    for key, words in problem.registers().items():
        memory[:, FIRST_REGISTERS[key] :][:, : len(words)] = words.T
    wait = "s_waitcnt vmcnt({})" if is_cdna else "s_wait_loadcnt {}"
    lines = [
        *(f"global_load_dwordx4 v[{first}:{first + 3}], $1, off offset:{4 * first}" for first in range(0, 64, 4)),
        wait.format(0 if waits_for_indices else 1),
        problem.text(),
        *(["s_nop 15"] * 2 if is_cdna else ["v_nop"] * 16),
        wait.format(0),
        *(f"global_store_dwordx4 $1, v[{first}:{first + 3}], off offset:{4 * first}" for first in range(0, 16, 4)),
    ]
    constraints = ",".join(["=&v", "v", *(f"~{{v{number}}}" for number in range(64))])
    on_registers[(1,)](memory, "\n".join(lines), constraints, lanes, num_warps=1)
    return problem.result(memory[:, :16].T)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("gfx942", "v_smfmac_f32_32x32x16_f16"),
        ("gfx950", "v_smfmac_f32_16x16x64_bf16"),
        ("gfx1201", "v_swmmac_f16_16x16x32_f16"),
        ("gfx1250", "v_swmmac_f16_16x16x128_fp8_fp8"),
    ],
)
def test_in_a_kernel(target, name):
    problem = Problem(target, name)
    with emu.device(target) as gpu:
        np.testing.assert_array_equal(launch(problem), problem.product())
    assert name in gpu.launches[-1].fidelity["unverified"]


def test_the_wait_check_sees_the_indices():
    with emu.device("gfx942", check="wait") as gpu, pytest.warns(emu.FindingWarning):
        launch(Problem("gfx942", "v_smfmac_f32_32x32x16_f16"), waits_for_indices=False)
    assert [finding.place for finding in gpu.launches[-1].findings] == ["register v60"]


def test_mma_refuses_an_a_that_is_not_sparse():
    problem = Problem("gfx942", "v_smfmac_f32_16x16x32_bf16")
    a = problem.a
    a[3, 8:11] = 1
    with pytest.raises(emu.UsageError, match=re.escape("two zeros in every four k, and a[3, 8:12] has fewer")):
        mma("gfx942", problem.name, a, problem.b, problem.c)


def test_mma_keeps_the_first_zeros():
    a, b = np.zeros((16, 32), ml_dtypes.bfloat16), np.ones((32, 16), ml_dtypes.bfloat16)
    a[:, 3], b[0, 0], b[1, 1] = 2, np.inf, np.inf
    d = mma("gfx942", "v_smfmac_f32_16x16x32_bf16", a, b, np.zeros((16, 16), np.float32))
    np.testing.assert_array_equal(d[0, :2], [np.nan, 2])
