"""Prepares what native code reads during a launch: its memory, and the state that every workgroup starts as."""

import ctypes
import random

from emu.isa.interface import POISON, FreshWaves, Start
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.executors.run_loop import POLL_COST, QUANTUM, SHUFFLE_WINDOW, TURN, UNANSWERED
from emu.machine.memory.global_memory import GlobalMemory
from emu.machine.observers.ledger import LOG_BYTES, LOG_BYTES_WITH_COPIES, Alteration, Ledger
from emu.machine.observers.observer import Audience
from emu.machine.state import Geometry, GroupState, IdRecord


class Setup:
    """Owns everything whose address is in the template's header."""

    def __init__(
        self, dispatch: Dispatch, schedule: Schedule, audience: Audience, alteration: Alteration | None
    ) -> None:
        executable, geometry = dispatch.executable, dispatch.geometry()
        self.room = max(dispatch.residency(), SHUFFLE_WINDOW)  # for workgroups that run at once
        self.next_ticket = ctypes.c_uint64(0)
        is_observed = audience.wants_log or alteration is not None
        log_bytes = LOG_BYTES_WITH_COPIES if executable.has_copies else LOG_BYTES
        self.ledger = None
        if is_observed:
            self.ledger = Ledger(
                executable.row_count, log_bytes * audience.wants_log, alteration, audience.takes_brief_log
            )

        self.tables = executable.observed_tables if is_observed else executable.native_tables
        if schedule.stepper:
            self.tables = executable.new_tables(is_observed, range(executable.row_count))
        elif audience.stops:
            self.tables = executable.new_tables(is_observed, (n for stop in audience.stops for n in stop.indices))

        shuffler = random.Random(schedule.seed) if schedule.seed else None
        wave_order = _shuffled(dispatch.cluster_waves, shuffler)
        order = _shuffled(SHUFFLE_WINDOW, shuffler) + _shuffled(dispatch.workgroups % SHUFFLE_WINDOW, shuffler)
        self._order = ctypes.create_string_buffer(bytes(order))

        self.template = _unset_state(geometry, alteration)
        waves = FreshWaves(wave_order, self.template.scalars, self.template.vectors, self.template.cluster_words)
        start = executable.code.start(dispatch, waves, min(dispatch.workgroups, self.room) * dispatch.cluster_waves)
        self._place_waves(dispatch, waves, start)

        self.memory = GlobalMemory(audience.hold, schedule.addresses, audience.watches)
        self.memory.host = start.host
        for own in start.memories:
            self.memory.add_own(own)
        for tensor in dispatch.tensors:
            self.memory.hold(tensor.allocation)
        self._fill_header(dispatch, schedule)

    def _place_waves(self, dispatch: Dispatch, waves: FreshWaves, start: Start) -> None:
        for place, number in enumerate(waves.numbers):
            header = self.template.wave_header(place)
            header.next_instruction, header.mode = start.entry, dispatch.executable.code.first_mode
            header.awaited_barriers, header.number = 0, number
            header.shared_offset = self.template.geometry.shared_offset(number // dispatch.wave_count)
        self._id_places = (IdRecord * 3)()
        for axis, id_place in enumerate(start.program_ids):
            if id_place:
                self._id_places[axis] = IdRecord(id_place.scalar_word, 1 << id_place.lowest_bit)
                waves.scalars[:, id_place.scalar_word] = 0

    def _fill_header(self, dispatch: Dispatch, schedule: Schedule) -> None:
        header, geometry = self.template.header, self.template.geometry
        header.template, header.state_bytes = self.template.address, geometry.state_bytes
        header.wave_count, header.wave_bytes = geometry.wave_count, geometry.wave_bytes
        header.scratch_offset, header.scratch_bytes = geometry.scratch_offset, geometry.scratch_bytes
        header.shared_bytes, header.cluster_words_offset = geometry.shared_bytes, geometry.cluster_words_offset
        header.rows, header.tables = dispatch.executable.row_addresses.ctypes.data, self.tables.address
        header.regions, header.ledger = self.memory.table_address, self.ledger.bytes.ctypes.data if self.ledger else 0
        header.dispatcher, header.order = ctypes.addressof(self.next_ticket), ctypes.addressof(self._order)
        header.id_places = ctypes.addressof(self._id_places)
        header.grid_x, header.grid_y, _ = dispatch.grid
        header.workgroups, header.budget = dispatch.workgroups, schedule.budget
        header.poll_cost = POLL_COST if dispatch.executable.orders_workgroups else 0
        header.live_waves, header.quantum, header.turn, header.answer = geometry.wave_count, QUANTUM, TURN, UNANSWERED

    def empty_state(self) -> GroupState:
        """One that starts the next workgroup when it is run."""
        state = GroupState(self.template.geometry)
        ctypes.memmove(state.address, self.template.address, ctypes.sizeof(state.header))
        state.header.live_waves = 0
        return state


def _shuffled(count: int, shuffler: random.Random | None) -> list[int]:
    return shuffler.sample(range(count), count) if shuffler else list(range(count))


def _unset_state(geometry: Geometry, alteration: Alteration | None) -> GroupState:
    registers = alteration.pattern if alteration and alteration.fills_registers else POISON
    shared_memory = alteration.pattern if alteration and alteration.fills_shared_memory else POISON
    state = GroupState(geometry)
    state.fill(registers, shared_memory)
    return state
