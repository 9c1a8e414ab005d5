"""Atomics on global memory and LDS (CDNA3 manual, 9.2, 12.12 and 12.13; CDNA5 manual, 12)."""

import operator
from functools import cache, partial

from emu.isa.amdgcn.generations import ALL, BEFORE_GFX12, GFX90A, GFX942, GFX950, RDNA3, SINCE_GFX12
from tests.isa.values.float_arithmetic import number_wins, signalling_nan_wins
from tests.isa.values.loads_and_stores import DATA, scattered, set_registers, statements, write
from tests.support.numbers import BF16, F16, F32, F64, I32, I64, U16, U32, U64, Float, hard_operands
from tests.support.value_tests import value_test, vgprs

RESULT = 16  # its first register
GLOBAL = "(buffer|global|flat)_atomic"


def atomic(names, kind, function, count=1, rows=None, on=ALL):
    """`function` gets the old value and `count` operands, and gives the new value."""

    @cache
    def table():
        tried = rows or hard_operands((kind,) * (1 + count))[:: 5 if isinstance(kind, Float) or count > 1 else 3]
        return [(function(*row), *row) for row in tried]

    value_test(names, on)(lambda wave, name: check_atomic(wave, name, kind, count, table()))


def check_atomic(wave, name, kind, count, table):
    """Each active lane has a cell of its own. Those that can choose return the old value only on the first turn."""
    is_lds, bits, turn = name.startswith("ds_"), kind.bits, 0
    while table:
        returns = "_rtn" in name if is_lds else turn == 0
        part, places = scattered(wave, name)
        rows = {lane: table[index % len(table)] for index, lane in enumerate(places)}
        for lane, (_, old, *operands) in rows.items():
            write(getattr(wave.now, part), places[lane], kind, old)
            for position, operand in enumerate(operands):
                set_registers(wave.v, DATA + position * bits // 32, lane, bits, operand)
        expected = wave.copy()
        for lane, (new, old, *_) in rows.items():
            write(getattr(expected, part), places[lane], kind, new)
            if returns:
                set_registers(expected.v, DATA if name.startswith("buffer") else RESULT, lane, bits, old)
        separate = ", ".join(vgprs(DATA + position * bits // 32, bits) for position in range(count))
        texts = statements(name, separate if is_lds else vgprs(DATA, bits * count), vgprs(RESULT, bits) * returns)
        wave.expect(f"{texts[turn % len(texts)]} {returning(wave) * (returns and not is_lds)}", expected)
        table, turn = table[len(places) :], turn + 1


def returning(wave):
    return "th:TH_ATOMIC_RETURN" if wave.is_in(SINCE_GFX12) else "sc0" if wave.is_in(GFX942 | GFX950) else "glc"


def compare_and_swap(old, new, wanted):
    return new if old == wanted else old


def integer_atomics(unsigned, signed, old_ending):
    def both(verb, kind, function, letter="u", old_verb="", **options):
        ending = f"{letter}{kind.bits}"
        names = f"{GLOBAL}_{verb}_{ending} {GLOBAL}_{old_verb or verb}{old_ending} ds_{verb}(_rtn)?_{ending}"
        atomic(names, kind, function, **options)

    bits = unsigned.bits
    both("add", unsigned, operator.add)
    both("sub", unsigned, operator.sub)
    both("inc", unsigned, lambda old, limit: old + 1 if old < limit else 0)
    both("dec", unsigned, lambda old, limit: old - 1 if 0 < old <= limit else limit)
    for verb, function in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
        both(verb, unsigned, function, "b")
    for verb, function in (("min", min), ("max", max)):
        both(verb, unsigned, function, "u", f"u{verb}")
        both(verb, signed, function, "i", f"s{verb}")
    atomic(f"ds_rsub(_rtn)?_u{bits}", unsigned, lambda old, minuend: minuend - old)
    atomic(f"ds_mskor(_rtn)?_b{bits}", unsigned, lambda old, cleared, added: old & ~cleared | added, 2)
    atomic(f"{GLOBAL}_swap(_b{bits}|{old_ending}) ds_(wr|store)xchg_rtn_b{bits}", unsigned, lambda old, new: new)

    # The wanted value is the old one, or differs from it in its lowest or highest bit.
    pairs = hard_operands((unsigned, unsigned))[-16:]
    swaps = [(old, new, old ^ change) for old, new in pairs for change in (0, 1, 1 << bits - 1)]
    names = f"{GLOBAL}_cmpswap(_b{bits}|{old_ending}) ds_cmpstore(_rtn)?_b{bits}"
    atomic(names, unsigned, compare_and_swap, 2, swaps)
    wanted_first = [(old, wanted, new) for old, new, wanted in swaps]
    atomic(
        f"ds_cmpst(_rtn)?_b{bits}",
        unsigned,
        lambda old, wanted, new: compare_and_swap(old, new, wanted),
        2,
        wanted_first,
    )


integer_atomics(U32, I32, "")
integer_atomics(U64, I64, "_x2")
atomic(f"({GLOBAL}|ds)_cond_sub(_rtn)?_u32", U32, lambda old, amount: old if old < amount else old - amount)
atomic(f"({GLOBAL}|ds)_(sub_clamp|csub)(_rtn)?_u32", U32, lambda old, amount: max(old - amount, 0))


def add_flushed(old, addend):
    return F32.flush(F32.add(F32.flush(old), F32.flush(addend)))


def add_pairs(kind, old, addend):
    return U16.join(map(kind.add, U16.split(old, 2), U16.split(addend, 2)))


def number_wins_in_memory(kind, choose, old, new):
    return number_wins(kind, choose, new, old)


atomic("ds_add(_rtn)?_f32", F32, F32.add)
atomic(f"{GLOBAL}_add_f32", F32, add_flushed, on=GFX90A | RDNA3)
atomic(f"{GLOBAL}_add_f32", F32, F32.add, on=ALL - GFX90A - RDNA3)
atomic(f"({GLOBAL}|ds)_add(_rtn)?_f64", F64, F64.add)
for kind in (F16, BF16):
    halves = hard_operands((kind, kind))[::5]
    rows = [tuple(map(U16.join, zip(*both, strict=True))) for both in zip(halves[::2], halves[1::2], strict=False)]
    atomic(f"({GLOBAL}|ds)_pk_add(_rtn)?_{kind.name}", U32, partial(add_pairs, kind), rows=rows)
for kind in (F32, F64):
    nans = [code for code in kind.edges if kind.is_nan(code)]
    rows = [(0, kind.sign), (kind.sign, 0), *((a, b) for a in nans for b in nans), *hard_operands((kind, kind))[::7]]
    for verb, choose in (("min", min), ("max", max)):
        names = f"({GLOBAL}|ds)_{verb}(_num)?(_rtn)?_{kind.name}"
        atomic(names, kind, partial(signalling_nan_wins, 0, kind, choose), rows=rows, on=BEFORE_GFX12)
        atomic(names, kind, partial(number_wins_in_memory, kind, choose), rows=rows, on=SINCE_GFX12)


def arrive(old, arrivals):
    """CDNA5 manual, 11.2.2, with 29 bits of pending count. The phase above it counts down."""
    initial, (phase, pending) = old >> 32, divmod(old % 2**32, 2**29)
    phase, pending = (phase, pending - arrivals) if arrivals <= pending else ((phase - 1) % 8, initial)
    return initial << 32 | phase << 29 | pending


STATES = [5 << 32 | phase << 29 | pending for phase in (0, 1, 7) for pending in (0, 1, 2, 5)]
atomic("ds_atomic_barrier_arrive_rtn_b64", U64, arrive, rows=[(state, count) for state in STATES for count in (1, 2)])
