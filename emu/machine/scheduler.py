"""Runs a launch: host threads, workgroups that wait for one another, and whatever native code hands back."""

import ctypes
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError, UnsupportedError
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.assembly import DATA_ADDRESS
from emu.isa.wave import MODE, POISON, InstructionFault, Status
from emu.machine.dispatch import ARGUMENTS_ADDRESS, Dispatch, argument_segment, first_block
from emu.machine.executors.run_loop import (
    POLL_COST,
    QUANTUM,
    SHUFFLE_WINDOW,
    TURN,
    UNANSWERED,
    Outcome,
    compile_run_loop,
)
from emu.machine.executors.stepper import step
from emu.machine.faults import Hang, explain
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses, Allocation
from emu.machine.memory.global_memory import GlobalMemory, Watch
from emu.machine.observers.ledger import Ledger
from emu.machine.observers.logging_wave import is_observed
from emu.machine.observers.stops import Pause, Stop
from emu.machine.state import GroupState
from emu.native.lanes import require_subnormals

Counts = NDArray[np.uint64]

# Native code returns this often: a few milliseconds, so that Ctrl-C is prompt.
_FUEL = 1 << 20
# A launch that ends within this much work is not worth a second thread.
_FUEL_BEFORE_THREADS = 1 << 16
# The log of this much work stays in the host's cache.
_FUEL_WHILE_LOGGING = 1 << 14
_NO_MORE_TICKETS = 1 << 63


@dataclass(frozen=True)
class Observation:
    ledger: Ledger
    on_pause: Callable[[GroupState], None] | None = None  # whenever native code returns, and so before the log can fill
    # What unset words hold.
    registers: int = POISON
    lds: int = POISON


@dataclass(frozen=True)
class Schedule:
    seed: int
    threads: int
    budget: int  # instructions for one workgroup
    stepper: bool = False  # run every instruction on NumPy arrays
    on_hold: Callable[[Allocation], None] | None = None  # before the launch can first touch a tensor
    on_progress: Callable[[int], None] | None = None  # every few milliseconds, with the workgroups started
    addresses: Addresses = DEVICE_ADDRESSES  # the tensors that pointers may lead to
    watch: Watch | None = None
    observation: Observation | None = None
    stops: tuple[Stop, ...] = ()


class Trace(NamedTuple):
    counts: Counts  # how often each instruction ran
    failure: EmuError | None = None  # a KernelFault or UnsupportedError, if the launch was stopped
    failed_at: int | None = None


def trace(dispatch: Dispatch, schedule: Schedule) -> Trace:
    require_subnormals()
    return _Launch(dispatch, schedule).run()


def _shuffled(count: int, shuffler: random.Random | None) -> list[int]:
    return shuffler.sample(range(count), count) if shuffler else list(range(count))


def _next_in(block: GroupState) -> tuple[int, Mode]:
    """The current wave's next instruction, and the MODE that it runs under."""
    place = block.header.current_wave
    return block.wave_header(place).next_instruction, Mode(int(block.scalars[place, MODE]))


class _Launch:
    def __init__(self, dispatch: Dispatch, schedule: Schedule) -> None:
        self.dispatch, self.schedule, self.executable = dispatch, schedule, dispatch.executable
        self.room = max(dispatch.residency(), SHUFFLE_WINDOW)
        segment = argument_segment(dispatch)
        self.memory = GlobalMemory(schedule.on_hold, schedule.addresses, schedule.watch)
        self.memory.add_constant(ARGUMENTS_ADDRESS, segment)
        self.memory.add_constant(DATA_ADDRESS, self.executable.assembly.data + bytes(64))
        if self.executable.calls_host:
            self.memory.add_hostcall(min(dispatch.workgroups, self.room) * dispatch.cluster_waves)
        for tensor in dispatch.tensors:
            self.memory.hold(tensor.allocation)

        shuffler = random.Random(schedule.seed) if schedule.seed else None
        observation = schedule.observation
        unset = (observation.registers, observation.lds) if observation else ()
        self.template = first_block(dispatch, segment, _shuffled(dispatch.cluster_waves, shuffler), *unset)
        self.ledger = observation.ledger if observation else None
        self.on_pause = observation.on_pause if observation else None
        self.tables = self.executable.observed_tables if observation else self.executable.native_tables
        if schedule.stepper or schedule.stops:
            stopped = (index for stop in schedule.stops for index in stop.indices)
            stepped = range(len(self.executable.rows)) if schedule.stepper else stopped
            self.tables = self.executable.new_tables(bool(observation), stepped)
        self.blocked: set[tuple[int, int]] = set()  # waves that have already stopped where they are
        order = _shuffled(SHUFFLE_WINDOW, shuffler) + _shuffled(dispatch.workgroups % SHUFFLE_WINDOW, shuffler)
        self.order = ctypes.create_string_buffer(bytes(order))
        self.next_ticket = ctypes.c_uint64(0)
        self._fill_header()

        self.run_block = compile_run_loop(self.executable.compiler)
        self.helpers: list[threading.Thread] = []
        is_serial = self.executable.orders_workgroups or schedule.stepper or schedule.watch or schedule.stops
        self.helpers_wanted = 0 if is_serial or observation else schedule.threads - 1
        self.counts: list[Counts] = []
        self.failures: list[tuple[int, BaseException]] = []  # by ticket
        self.failed_at: int | None = None

    def _fill_header(self) -> None:
        header, geometry, executable = self.template.header, self.template.geometry, self.executable
        for name in (
            "block_bytes",
            "wave_count",
            "wave_bytes",
            "scratch_offset",
            "scratch_bytes",
            "lds_bytes",
            "shared_offset",
        ):
            setattr(header, name, getattr(geometry, name))
        header.template, header.rows = self.template.address, executable.rows.ctypes.data
        header.tables, header.ledger = self.tables.address, self.ledger.bytes.ctypes.data if self.ledger else 0
        header.regions = self.memory.table_address
        header.dispatcher, header.order = ctypes.addressof(self.next_ticket), ctypes.addressof(self.order)
        header.grid_x, header.grid_y, _ = self.dispatch.grid
        header.workgroups, header.budget = self.dispatch.workgroups, self.schedule.budget
        header.poll_cost = POLL_COST * executable.orders_workgroups
        header.live_waves, header.quantum, header.turn, header.answer = geometry.wave_count, QUANTUM, TURN, UNANSWERED

    def run(self) -> Trace:
        try:
            self._work()
            for helper in self.helpers:
                helper.join()
        except BaseException as interruption:
            self._fail(-1, interruption)
            for helper in self.helpers:
                if helper.ident:
                    helper.join()
        counts = np.stack(self.counts).sum(axis=0)
        if not self.failures:
            return Trace(counts)
        # The earliest workgroup's, so that the report does not depend on the number of threads.
        _, failure = min(self.failures, key=lambda entry: entry[0])
        self.failures.clear()
        if not isinstance(failure, EmuError):
            raise failure
        return Trace(counts, failure, self.failed_at)

    def _fail(self, ticket: int, error: BaseException) -> None:
        self.next_ticket.value = _NO_MORE_TICKETS
        self.failures.append((ticket, error))

    def _help(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self._fail(-1, error)

    def _work(self) -> None:
        """A block takes one workgroup after another. More blocks join only while workgroups outlast their turn."""
        counts = np.zeros(len(self.executable.rows), np.uint64)
        self.counts.append(counts)
        residents = [self._empty_block()]
        while residents:
            # The first gets every other turn, so that a launch that never ends soon meets its budget.
            first, *others = residents
            unfinished = dict.fromkeys(residents, True)
            for block in [first, *(block for other in others for block in (other, first))]:
                unfinished[block] = unfinished[block] and self._take_turn(block, counts)
            residents = [block for block in residents if unfinished[block]]
            unstarted = self.dispatch.workgroups - self.next_ticket.value
            if unstarted > 0:
                room = self.room - len(residents)
                residents += [self._empty_block() for _ in range(min(len(residents), unstarted, room))]

    def _empty_block(self) -> GroupState:
        block = GroupState(self.template.geometry)
        ctypes.memmove(block.address, self.template.address, ctypes.sizeof(block.header))
        block.header.live_waves = 0
        return block

    def _take_turn(self, block: GroupState, counts: Counts) -> bool:
        """Whether the block has more to do."""
        header, counts_address = block.header, counts.ctypes.data
        header.turn = TURN
        while not any(ticket < header.ticket for ticket, _ in self.failures):
            fuel = _FUEL_WHILE_LOGGING if self.on_pause else _FUEL_BEFORE_THREADS if self.helpers_wanted else _FUEL
            outcome = self.run_block(block.address, counts_address, fuel)
            if self.on_pause:
                self.on_pause(block)
            if self.schedule.on_progress and threading.current_thread() not in self.helpers:
                self.schedule.on_progress(self.next_ticket.value)
            if outcome == Outcome.PAUSED:
                self._start_helpers()
            elif outcome in (Outcome.DRAINED, Outcome.PREEMPTED):
                # An earlier workgroup is not waited for if it may itself be waiting for the one that failed.
                return outcome == Outcome.PREEMPTED and not self.failures
            else:
                try:
                    self._serve(block, outcome, counts)
                except (InstructionFault, UnsupportedError) as cause:
                    self.failed_at = block.wave_header(header.current_wave).next_instruction
                    self._fail(header.ticket, explain(cause, self.dispatch, block, self.memory))
                    break
        return False

    def _start_helpers(self) -> None:
        wanted, self.helpers_wanted = self.helpers_wanted, 0
        for _ in range(min(wanted, self.dispatch.workgroups - self.next_ticket.value)):
            self.helpers.append(threading.Thread(target=self._help, name="emu", daemon=True))
            self.helpers[-1].start()

    def _require_budget(self, block: GroupState) -> None:
        if block.header.executed > self.schedule.budget:
            raise Hang(
                f"one program ran more than its instruction budget of {self.schedule.budget:,}: an endless loop or a "
                "deadlock? If it needs more, raise the budget (--budget, --emu-budget or budget=)"
            )

    def _serve(self, block: GroupState, outcome: int, counts: Counts) -> None:
        if outcome == Outcome.OVER_BUDGET:
            self._require_budget(block)
        if outcome == Outcome.DEADLOCKED:
            raise Hang("deadlock: every wave waits at a barrier that no wave is left to signal")
        if self.executable.install_handler(self.tables, *_next_in(block)):
            return
        if self.schedule.stops:
            self._stop(block, counts)
        else:
            block.header.answer = self._step(block)

    def _stop(self, block: GroupState, counts: Counts) -> None:
        def count(index: int) -> None:
            counts[index] += 1
            block.header.executed += 1
            self._require_budget(block)

        pause = Pause(self.dispatch, block, block.header.current_wave, lambda: self._step(block), count)
        for stop in self.schedule.stops:
            if pause.index in stop.indices and (block.address, pause.place) not in self.blocked:
                stop.on_pause(pause)
        block.header.answer = self._step(block)
        is_blocked = block.header.answer == Status.BLOCKED and any(
            pause.index in s.indices for s in self.schedule.stops
        )
        (self.blocked.add if is_blocked else self.blocked.discard)((block.address, pause.place))

    def _step(self, block: GroupState) -> Status:
        index, mode = _next_in(block)
        instruction = self.executable.instruction(index, mode)
        ledger = self.ledger if self.ledger and is_observed(self.executable.statements[index].mnemonic) else None
        status = step(instruction, block, block.header.current_wave, self.memory, ledger)
        if (watch := self.schedule.watch) and watch.is_hit:
            # An asynchronous store lands at a scalar instruction, which is not its author.
            if not self.executable.statements[index].mnemonic.startswith("s_"):
                watch.writer = self.executable.trace_back(index)[0].chain
            watch.is_hit = False
        return status
