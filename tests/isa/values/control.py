"""Branches, MODE, waits, fences and barriers (CDNA3 manual, 4 and 12.5; CDNA5 manual, 5)."""

from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import pytest

from emu.isa.amdgcn.control.barrier_state import initialise
from emu.isa.amdgcn.control.counters import LDS, SCALAR, VECTOR
from emu.isa.amdgcn.generations import BEFORE_GFX12, GFX1250, RDNA4, SINCE_GFX12
from emu.isa.amdgcn.registers import EXEC, M0, MODE, SCC, VCC
from emu.isa.interface import InstructionFault, Kind, Status, Sync
from tests.support.value_tests import value_test

# Branches


def jump_target(wave):
    return wave.state.wave_header(0).jump_target


def run_one(wave, text, expected, index=0):
    """Runs one statement of several. Returns the index of the statement that comes next."""
    status = wave.execute(wave.decode(text, index))
    wave.require(expected)
    return jump_target(wave) if status == Status.JUMP else index + 1


@value_test("s_branch s_cbranch_(scc[01]|vccn?z|execn?z)")
def taken_when_its_condition_holds(wave, name):
    # A wave of 32 ignores the upper word of a mask.
    for scc, vcc, exec_mask in product((0, 1), (0, 1 << 31, 1 << 32), (0, 2, 1 << 63)):
        wave.s[SCC] = scc
        wave.set_pair(VCC, vcc)
        wave.set_pair(EXEC, exec_mask)
        has_vcc, has_exec = vcc % 2**wave.size != 0, exec_mask % 2**wave.size != 0
        conditions = {"branch": True, "scc0": not scc, "scc1": scc, "vccz": not has_vcc, "vccnz": has_vcc}
        conditions |= {"execz": not has_exec, "execnz": has_exec}
        following = run_one(wave, f"{name} label\ns_nop 0\ns_nop 0\nlabel:\ns_endpgm", wave.copy())
        assert following == (3 if conditions[name.rpartition("_")[2]] else 1)


@value_test("s_(get|set|swap)pc_b64 s_(get|set|swap)_pc_i64")
def a_call_and_its_return(wave, name):
    """As the compiler writes it: the distance to the function is added to the address after the first statement."""
    get, jump, call = (
        f"s_{verb}pc_b64" if name.endswith("b64") else f"s_{verb}_pc_i64" for verb in ("get", "set", "swap")
    )
    text = f"""
        {get} s[4:5]
    here:
        s_add_u32 s4, s4, function-here
        {call} s[30:31], s[4:5]
        s_endpgm
        s_nop 0
    function:
        {jump} s[30:31]
    """
    for index in range(2):
        wave.execute(wave.decode(text, index))
    assert (wave.execute(wave.decode(text, 2)), jump_target(wave)) == (Status.JUMP, 5)
    assert run_one(wave, text, wave.copy(), 5) == 3


@value_test("s_add_pc_i64")
def a_far_jump(wave, name):
    text = f"back:\ns_nop 0\n{name} onward-first\nfirst:\n{name} back-second\nsecond:\ns_nop 0\nonward:\ns_endpgm"
    assert [run_one(wave, text, wave.copy(), index) for index in (1, 2)] == [4, 0]


@value_test("s_trap")
def a_trap_is_a_fault(wave, name):
    before = wave.copy()
    with pytest.raises(InstructionFault, match="trapped"):
        wave.run(f"{name} 2")
    wave.require(before)


@value_test("s_sendmsg")
def an_interrupt_reaches_the_host(wave, name):
    wave.memory.host = Mock()
    wave.expect(f"{name} sendmsg(MSG_INTERRUPT)", wave.copy())
    wave.memory.host.serve.assert_called_once_with()


# MODE


@value_test("s_setreg(_imm32)?_b32 s_(round|denorm)_mode")
def sets_only_its_field_of_mode(wave, name):
    fields = {"s_round_mode": [(0, 4)], "s_denorm_mode": [(4, 4)]}.get(name, [(0, 2), (2, 2), (4, 4), (23, 1)])
    for (lowest, width), value in product(fields, (0b1111, 0b0110, 0b1001, 0)):
        wave.s[4] = value
        expected = wave.copy()
        expected.s[MODE] = int(wave.s[MODE]) & ~(2**width - 1 << lowest) | value % 2**width << lowest
        field = f"hwreg(HW_REG_MODE, {lowest}, {width}), " if "setreg" in name else ""
        wave.expect(f"{name} {field}{'s4' if name == 's_setreg_b32' else value}", expected)


@value_test("s_set_vgpr_msb")
def chooses_the_high_bits_of_each_operand(wave, name):
    """From the lowest, its pairs of bits are for the three sources and the destination."""
    wave.v[[1, 257, 513, 769]] = [[2], [3], [5], [7]]
    wave.expect(f"{name} {0b10_11_00_01}\nv_mad_u32_u24 v0, v1, v1, v1", wave.copy())
    assert set(wave.v[512]) == {3 * 2 + 7}


# Hints, and waits for what is not emulated. Each has its operands.

NO_OPS = {
    "v_nop v_pipeflush ds_nop s_wakeup s_icache_inv s_dcache_(inv|wb) s_gl1_inv": "",
    "s_nop s_setprio s_setprio_inc_wg s_clause s_set_inst_prefetch_distance s_wakeup_barrier": "1",
    "s_wait_(exp|sample|bvh|x)cnt s_waitcnt_depctr s_wait_alu": "0x0",
    "s_waitcnt_expcnt": "null, 0x0",
    "s_delay_alu": "instid0(VALU_DEP_1)",
    "s_prefetch_(inst|data)": "s[4:5], 0x0, null, 0",
    "s_prefetch_(inst|data)_pc_rel": "0x0, null, 0",
    "s_buffer_prefetch_data": "s[4:7], 0x0, null, 0",
    "global_prefetch_b8": "v[2:3], off",
    "flat_prefetch_b8": "v[2:3]",
}


def changes_nothing(operands):
    def check(wave, name):
        """The addresses of a prefetch are noise here, since it may not fault."""
        wave.randomise()
        assert wave.expect(f"{name} {operands}", wave.copy()) == Status.NEXT
        assert wave.decode(f"{name} {operands}").limits == {}

    return check


for names, operands in NO_OPS.items():
    value_test(names)(changes_nothing(operands))

# Waits. A load into registers completes at once, so the effect of its wait is what the `wait` check is told.

EVERYTHING = {VECTOR: 0, LDS: 0, SCALAR: 0}


def waits(names, limits_by_operands, **options):
    @value_test(names, **options)
    def check(wave, name):
        for operands, limits in limits_by_operands.items():
            wave.expect(f"{name} {operands}", wave.copy())
            instruction = wave.decode(f"{name} {operands}")
            assert (instruction.declaration.kind, instruction.limits) == (Kind.WAIT, limits)


waits(
    "s_waitcnt",
    {"vmcnt(3)": {VECTOR: 3}, "vmcnt(0) expcnt(1) lgkmcnt(2)": {VECTOR: 0, LDS: 2, SCALAR: 2}, "expcnt(0)": {}},
    on=BEFORE_GFX12,
)
waits("s_waitcnt", {"lgkmcnt(3)": EVERYTHING}, on=RDNA4)
waits("s_wait_idle", {"": EVERYTHING})
waits("s_waitcnt_vmcnt", {"null, 0x2": {VECTOR: 2}})
waits("s_waitcnt_lgkmcnt", {"null, 0x2": {LDS: 2, SCALAR: 2}})
waits("s_waitcnt_vscnt", {"null, 0x0": {}})
waits("s_wait_loadcnt", {"0x0": {VECTOR: 0}, "0x21": {VECTOR: 33}})
waits("s_wait_storecnt", {"0x0": {}})
waits("s_wait_dscnt", {"0x3": {LDS: 3}})
waits("s_wait_kmcnt", {"0x0": {SCALAR: 0}})
waits("s_wait_loadcnt_dscnt", {"0x203": {VECTOR: 2, LDS: 3}})
waits("s_wait_storecnt_dscnt", {"0x203": {LDS: 3}})

# What orders the waves. The scheduler hears of it by the status, and the `race` check by an announcement.


def announces(names, operands, status, syncs, **options):
    @value_test(names, **options)
    def check(wave, name):
        instruction, heard, before = wave.decode(f"{name} {operands}"), [], wave.copy()

        def listening(inner):
            inner.announce = lambda sync, barrier=0: heard.append(sync)
            return instruction.action(inner)

        assert (wave.execute(replace(instruction, action=listening)), heard) == (status, syncs)
        wave.require(before)


announces("buffer_(inv|invl2|wbinvl1|wbinvl1_vol|gl[01]_inv) global_(inv|wbinv)", "", Status.NEXT, [Sync.ACQUIRE])
announces("buffer_wbl2 global_wb", "", Status.NEXT, [Sync.RELEASE])
announces("s_barrier", "", Status.BARRIER, [Sync.BARRIER])
announces("s_endpgm", "", Status.END, [Sync.END])
announces("s_sleep", "1", Status.POLLED, [])
announces("s_sleep_var", "s4", Status.POLLED, [])

# Barriers as counters (CDNA5 manual, 5.6). The one wave of the bench stands for each member in turn.


def start_workgroup(wave, waves):
    initialise(wave.state.cluster_words, 1, waves)


def run_quietly(wave, text, scc=None):
    """It may change no register but SCC."""
    expected = wave.copy()
    expected.s[SCC] = wave.s[SCC] if scc is None else scc
    return wave.expect(text, expected)


def is_open(wave, barrier):
    return run_quietly(wave, f"s_barrier_wait {barrier}") == Status.NEXT


@value_test("s_barrier_(signal|signal_isfirst|wait)")
def opens_once_for_each_round_of_signals(wave, name):
    start_workgroup(wave, 3)
    signal = name if "signal" in name else "s_barrier_signal"
    for _ in range(2):
        for count in (1, 2, 3):
            run_quietly(wave, f"{signal} -1", scc=count == 1 if "isfirst" in name else None)
            assert is_open(wave, -1) == (count == 3)


@value_test("s_endpgm", on=SINCE_GFX12)
def a_wave_that_ends_is_no_longer_awaited(wave, name):
    start_workgroup(wave, 2)
    run_quietly(wave, "s_barrier_signal -1")
    assert not is_open(wave, -1)
    run_quietly(wave, name)
    assert is_open(wave, -1)


@value_test("s_barrier_(init|join|leave)", on=GFX1250)
def a_named_barrier_has_its_own_members(wave, name):
    wave.s[M0] = 3 << 16 | 2
    run_quietly(wave, "s_barrier_init m0")
    run_quietly(wave, "s_barrier_join 2")
    for count in (1, 2, 3):
        run_quietly(wave, "s_barrier_signal 2")
        run_quietly(wave, "s_barrier_signal 1")
        assert is_open(wave, 2) == (count == 3)
    # SCC tells the last member that leaves. With one gone, two signals are enough.
    run_quietly(wave, "s_barrier_leave", scc=0)
    run_quietly(wave, "s_barrier_join 2")
    for count in (1, 2):
        run_quietly(wave, "s_barrier_signal 2")
        assert is_open(wave, 2) == (count == 2)
    for is_last in (False, True):
        run_quietly(wave, "s_barrier_leave", scc=is_last)
        run_quietly(wave, "s_barrier_join 2")
