"""The native scheduler of one workgroup's state: it starts workgroups, and runs their waves in turn between barriers.

It keeps nothing outside that state, so it can return to Python at any instruction and be called again.
"""

import ctypes
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from emu.isa.interface import Status
from emu.machine.executors.handlers import DECLINED, ROW_COST
from emu.machine.state import SCALARS_OFFSET, WAVES_OFFSET, GroupHeader, IdRecord, WaveHeader
from emu.native.compiler import Compiler
from emu.native.function import Function, Record, Variable
from emu.native.lanes import Lanes, signed

# Work is counted in the costs of instructions.
QUANTUM = 1 << 14
TURN = 1 << 26
POLL_COST = TURN // 128  # a wave that keeps polling is probably waiting for another workgroup

UNANSWERED = DECLINED + 1
NEVER = (1 << 64) - 1

# Workgroups are shuffled only within runs this long. That many may always run at once, so a workgroup that
# waits for an earlier one never keeps it from starting.
SHUFFLE_WINDOW = 64


class Reason(IntEnum):
    """Why the loop returned."""

    DRAINED = 0  # no workgroup is left to start
    OUT_OF_FUEL = 1
    PREEMPTED = 2  # the workgroup's turn is over
    DECLINED = 3  # the current wave's next instruction needs Python
    OVER_BUDGET = 4
    DEADLOCKED = 5


def compile_run_loop(compiler: Compiler) -> Callable[[int, int, int], int]:
    """`reason = run(state, counts, fuel)`, where `counts` has a uint64 for each instruction."""
    return compiler.callable("run loop", 3, _trace_run_loop)


def _trace_run_loop(function: Function) -> None:
    state, counts, given_fuel = function.parameters
    group, fuel = Record(GroupHeader, state), Variable(function, signed(given_fuel))
    with function.loop():
        function.finish_if(fuel.get() <= 0, Reason.OUT_OF_FUEL)
        with function.when(group.live_waves == 0):
            _start_workgroup(function, group)
            fuel.set(fuel.get() - signed(group.state_bytes >> 8))
        wave = Record(WaveHeader, state + WAVES_OFFSET + group.current_wave * group.wave_bytes)
        with function.when(wave.awaited_barriers <= group.barriers_passed):
            before = group.quantum
            status = _run_wave(function, group, wave, counts)
            fuel.set(fuel.get() - (before - group.quantum))
            group.turn = group.turn - (before - group.quantum) - np.where(status == Status.POLLED, group.poll_cost, 0)
            function.finish_if(status == DECLINED, Reason.DECLINED)
            function.finish_if(group.executed > group.budget, Reason.OVER_BUDGET)
            is_stuck = (status == Status.BLOCKED) & (group.quantum == QUANTUM)
            group.blocked_waves = np.where(is_stuck, group.blocked_waves + 1, 0)
            function.finish_if(group.blocked_waves > group.live_waves, Reason.DEADLOCKED)
            _update_barrier(function, group, wave, status)
        following = group.current_wave + 1
        group.current_wave = np.where(following == group.wave_count, 0, following)
        group.quantum = QUANTUM
        function.finish_if((group.turn <= 0) & (group.live_waves != 0), Reason.PREEMPTED)


def _start_workgroup(function: Function, group: Record) -> None:
    ticket = function.fetch_and_increment(group.dispatcher)
    function.finish_if(ticket >= group.workgroups, Reason.DRAINED)
    function.copy(group.address, group.template, group.state_bytes)
    # The last window may be short, and has an order of its own.
    place = ticket % SHUFFLE_WINDOW
    is_last = ticket - place + SHUFFLE_WINDOW > group.workgroups
    index = ticket - place + function.load(group.order + place + is_last.astype(np.uint64) * SHUFFLE_WINDOW, np.uint8)
    group.ticket, group.index = ticket, index
    row = index // group.grid_x
    program_ids = (index % group.grid_x, row % group.grid_y, row // group.grid_y)
    with function.counting(group.wave_count) as wave:
        scalars = group.address + WAVES_OFFSET + wave * group.wave_bytes + SCALARS_OFFSET
        for axis, program_id in enumerate(program_ids):
            id_place = Record(IdRecord, group.id_places + axis * ctypes.sizeof(IdRecord))
            word = scalars + 4 * id_place.scalar_word
            function.store(word, function.load(word, np.uint32) | (program_id * id_place.factor).astype(np.uint32))


def _run_wave(function: Function, group: Record, wave: Record, counts: Lanes) -> Lanes:
    """Until it has to wait, or a jump finds its quantum spent. Returns the last status."""
    position, quantum, executed, status = (
        Variable(function, value) for value in (wave.next_instruction, group.quantum, group.executed, group.answer)
    )
    rows = group.rows

    def row() -> Lanes:
        return function.load(rows + 8 * position.get(), np.uint64)

    def move_on(past: Lanes) -> None:
        count = counts + 8 * position.get()
        function.store(count, function.load(count, np.uint64) + 1)
        executed.set(executed.get() + 1)
        quantum.set(quantum.get() - function.load(past + ROW_COST, np.uint32))
        position.set(position.get() + 1)

    with function.loop() as yield_if:
        # Unless the stepper has just answered for an instruction, handlers run until one needs more than NEXT.
        with function.when(status.get() == UNANSWERED):
            handlers = function.load(group.tables + 8 * wave.mode, np.uint64)
            with function.loop() as leave_if:
                current, handler = row(), function.load(handlers + 8 * position.get(), np.uint64)
                status.set(function.call(handler, wave.address, current, group.address))
                leave_if(status.get() != Status.NEXT)
                move_on(current)
        yield_if((status.get() == DECLINED) | (status.get() == Status.BLOCKED))
        move_on(row())
        with function.when(status.get() != Status.NEXT):
            yield_if(status.get() != Status.JUMP)
            position.set(wave.jump_target)
            yield_if(quantum.get() <= 0)
        status.set(UNANSWERED)
    wave.next_instruction, group.quantum, group.executed = position.get(), quantum.get(), executed.get()
    group.answer = UNANSWERED
    return status.get()


def _update_barrier(function: Function, group: Record, wave: Record, status: Lanes) -> None:
    with function.when(status == Status.BARRIER):
        wave.awaited_barriers = group.barriers_passed + 1
        group.waiting_waves = group.waiting_waves + 1
    with function.when(status == Status.END):
        wave.awaited_barriers = NEVER
        group.live_waves = group.live_waves - 1
    # Waves that have ended do not hold up a barrier.
    with function.when(group.waiting_waves == group.live_waves):
        group.barriers_passed = group.barriers_passed + 1
        group.waiting_waves = 0
