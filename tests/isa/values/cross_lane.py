"""Moves between lanes and between registers (CDNA3 manual, 12.11 and 12.12; CDNA5 manual, 15.12)."""

from itertools import product

from emu.isa.amdgcn.generations import GFX9, GFX950
from emu.isa.amdgcn.registers import EXEC, M0
from tests.support.numbers import F32, U32
from tests.support.value_tests import value_test


def expect_in_v0(wave, text, active, value_of):
    """`value_of` gives a lane's result, or None if the lane is left alone."""
    expected = wave.copy()
    for lane in active:
        if (value := value_of(lane)) is not None:
            expected.v[0, lane] = U32.wrap(int(value))
    wave.expect(text, expected)


def prepared(wave):
    """The active lanes, and the values in v1 and v2."""
    wave.randomise()
    return wave.activate_some(), wave.v[1].tolist(), wave.v[2].tolist()


@value_test("v_readfirstlane_b32")
def first_active_lane(wave, name):
    _, data, _ = prepared(wave)
    for mask, lane in ((0b11000, 3), (1 << wave.size - 1, wave.size - 1), (0, 0)):
        wave.set_pair(EXEC, mask)
        expected = wave.copy()
        expected.s[0] = data[lane]
        wave.expect(f"{name} s0, v1", expected)


@value_test("v_(read|write)lane_b32")
def one_lane_whether_active_or_not(wave, name):
    _, data, _ = prepared(wave)
    for number in (0, 1, 31, 37, 64 + 6):
        wave.s[4:6] = number, 1000 + number
        expected = wave.copy()
        if "read" in name:
            expected.s[0] = data[number % wave.size]
        else:
            expected.v[0, number % wave.size] = 1000 + number
        wave.expect(f"{name} s0, v1, s4" if "read" in name else f"{name} v0, s5, s4", expected)


@value_test("v_mbcnt_(lo|hi)_u32_b32")
def bits_below_the_lane(wave, name):
    (active, masks, addends), first = prepared(wave), 32 if "hi" in name else 0
    expect_in_v0(wave, f"{name} v0, v1, v2", active, lambda n: ((masks[n] << first) % 2**n).bit_count() + addends[n])


@value_test("ds_bpermute(_fi)?_b32")
def each_lane_pulls(wave, name):
    active, data, addresses = prepared(wave)
    offered = [data[lane] if lane in active or "_fi" in name else 0 for lane in wave.lanes]
    expect_in_v0(wave, f"{name} v0, v2, v1 offset:12", active, lambda n: offered[(addresses[n] + 12) // 4 % wave.size])


@value_test("ds_permute_b32")
def each_lane_pushes_and_the_highest_wins(wave, name):
    active, data, addresses = prepared(wave)
    received = {(addresses[lane] + 12) // 4 % wave.size: data[lane] for lane in active}
    expect_in_v0(wave, f"{name} v0, v2, v1 offset:12", active, lambda n: received.get(n, 0))


SWIZZLES = {
    "swizzle(QUAD_PERM,2,2,3,0)": lambda n: n // 4 * 4 + [2, 2, 3, 0][n % 4],
    str(0x8000 | 0b00_11_10_10): lambda n: n // 4 * 4 + [2, 2, 3, 0][n % 4],
    "swizzle(SWAP,8)": lambda n: n + 8 if n % 16 < 8 else n - 8,
    "swizzle(REVERSE,16)": lambda n: n // 16 * 16 + 15 - n % 16,
    "swizzle(BROADCAST,8,5)": lambda n: n // 8 * 8 + 5,
    'swizzle(BITMASK_PERM,"01pip")': lambda n: n // 32 * 32 + 8 + (n % 8 ^ 2),
    str(2 << 10 | 8 << 5 | 7): lambda n: n // 32 * 32 + 8 + (n % 8 ^ 2),
}


@value_test("ds_swizzle_b32")
def fixed_patterns(wave, name):
    active, data, _ = prepared(wave)
    for pattern, source in SWIZZLES.items():
        offered = [data[source(lane)] if source(lane) in active else 0 for lane in wave.lanes]
        expect_in_v0(wave, f"{name} v0, v1 offset:{pattern}", active, offered.__getitem__)


@value_test("v_permlanex?16(_var)?_b32")
def within_rows_of_sixteen(wave, name):
    active, data, picks = prepared(wave)
    wave.set_pair(4, 0x3A7F_05C1_9B2E_4D66)
    if "var" not in name:
        picks = [wave.pair(4) >> lane % 16 * 4 for lane in wave.lanes]
    sources = [(lane // 16 ^ ("x16" in name)) * 16 + picks[lane] % 16 for lane in wave.lanes]
    # What an inactive source gives: nothing, its value, or zero.
    for controls, inactive in (("[0,0]", [None] * 32), ("[1,0]", data), ("[0,1]", [0] * 32)):
        offered = [(data if source in active else inactive)[source] for source in sources]
        text = f"{name} v0, v1, {'v2' if 'var' in name else 's4, s5'} op_sel:{controls}"
        expect_in_v0(wave, text, active, offered.__getitem__)


def source_in_group(verb, lane, amount, size):
    first = lane // size * size
    source = {"bcast": first + amount % size, "up": lane - amount, "down": lane + amount, "xor": lane ^ amount}[verb]
    lowest = 0 if verb == "xor" else first
    return source if lowest <= source < first + size else lane


@value_test("v_permlane_(bcast|up|down|xor)_b32")
def within_groups(wave, name):
    active, data, _ = prepared(wave)
    for amount, size in product((0, 1, 5, 8, 31, 67), (1, 8, 32)):
        wave.s[4:6] = amount, size
        moved = [data[source_in_group(name.split("_")[2], lane, amount, size)] for lane in wave.lanes]
        expect_in_v0(wave, f"{name} v0, v1, s4, s5", active, moved.__getitem__)


@value_test("v_permlane_idx_gen_b32")
def address_for_bpermute(wave, name):
    active, picks, _ = prepared(wave)
    for size in (1, 8, 32):
        addresses = [4 * source_in_group("bcast", lane, picks[lane], size) for lane in wave.lanes]
        expect_in_v0(wave, f"{name} v0, v1, {size}", active, addresses.__getitem__)


@value_test("v_permlane(16|32)_swap_b32")
def odd_rows_of_the_first_trade_with_even_rows_of_the_second(wave, name):
    wave.randomise()
    row = 16 if "16" in name else 32
    # The CDNA4 manual does not say what happens where only one side of a trade is active.
    active = [lane for lane in wave.lanes if (lane % 4 if wave.is_in(GFX950) else lane % 3)]
    wave.set_pair(EXEC, sum(1 << lane for lane in active))
    expected = wave.copy()
    for lane in active:
        if lane // row % 2:
            expected.v[1, lane] = wave.v[2, lane - row]
        else:
            expected.v[2, lane] = wave.v[1, lane + row]
    wave.expect(f"{name} v1, v2", expected)


@value_test("v_swap_b(16|32)")
def two_registers_trade(wave, name):
    (active, first, second), expected = prepared(wave), wave.copy()
    for lane in active:
        if name.endswith("32"):
            expected.v[1:3, lane] = second[lane], first[lane]
        else:
            (a_high, a_low), (b_high, b_low) = divmod(first[lane], 65536), divmod(second[lane], 65536)
            expected.v[1:3, lane] = a_high << 16 | b_high, a_low << 16 | b_low
    wave.expect(f"{name} v1, v2" if name.endswith("32") else f"{name} v1.l, v2.h", expected)


@value_test("v_movrel(s|d|sd)_b32")
def m0_is_added_to_a_registers_number(wave, name):
    (active, *_), indexed = prepared(wave), name.split("_")[1].removeprefix("movrel")
    wave.s[M0] = 5
    expected = wave.copy()
    expected.v[1 + 5 * ("d" in indexed), active] = wave.v[10 + 5 * ("s" in indexed), active]
    # The second instruction makes the code large enough to have those registers.
    wave.expect(f"{name} v1, v10\nv_mov_b32 v20, v20", expected)


@value_test("v_pk_mov_b32")
def one_word_of_each_pair(wave, name):
    active, *_ = prepared(wave)
    for low, high in product((0, 1), repeat=2):
        expected = wave.copy()
        expected.v[:2, active] = wave.v[[4 + low, 8 + high]][:, active]
        wave.expect(f"{name} v[0:1], v[4:5], v[8:9] op_sel:[{low},{high}]", expected)


@value_test("v_subrev(_nc)?_u32 v_subrev_co_u32 v_subrev_f32 v_(lshl|lshr)rev_b32")
def dpp_moves_the_second_operand_where_the_hardware_swaps_them(wave, name):
    """LLVM's isSrc1DPPRevOpcode lists those: the integer subtractions, and before gfx11 the shifts."""
    first, second = [lane % 7 for lane in wave.lanes], [1000 + 64 * lane for lane in wave.lanes]
    is_float, is_shift = name.endswith("f32"), name.endswith("b32")
    for register, values in ((1, first), (2, second)):
        wave.put(register, values, "f4" if is_float else "u4")
    wave.run(f"{name}_dpp v0, {f'{wave.mask_register(0)}, ' * ('_co_' in name)}v1, v2 quad_perm:[1,0,3,2]")
    moves_second = wave.is_in(GFX9) if is_shift else not is_float
    for lane in wave.lanes:
        a, b = (first[lane], second[lane ^ 1]) if moves_second else (first[lane ^ 1], second[lane])
        result = b << a if "lshl" in name else b >> a if is_shift else b - a
        assert wave.v[0, lane] == (F32.code(result) if is_float else result)
