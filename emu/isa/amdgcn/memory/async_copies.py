"""gfx1250's asynchronous copies, tensor DMA and LDS barriers (CDNA5 manual, 10.7, 10.8, 10.11 and 11.2.2)."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.generations import GFX1250
from emu.isa.amdgcn.memory import tensor_descriptor
from emu.isa.amdgcn.memory.addressing import CACHE_POLICY, global_address, without_masked_lanes
from emu.isa.amdgcn.memory.copy_queue import poison, read_copy_queue
from emu.isa.amdgcn.memory.tensor_queue import read_tensor_queue
from emu.isa.amdgcn.memory.transfers import MEMORY_COST, Payload, load_words
from emu.isa.amdgcn.operands import Field, Vectors
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import ZERO, active_lanes
from emu.isa.amdgcn.registry import define, instruction
from emu.isa.interface import Access, Action, Kind, Role, Space, Wave
from emu.native.lanes import broadcast

Q = TypeVar("Q")

_TENSOR_COST = 200


def _required(queue: Q | None) -> Q:
    if queue is None:
        raise UnsupportedError("the kernel has no queue for this transfer")
    return queue


def _in_lds(wave: Wave, address: Vectors, offset: Field, size: int) -> Access:
    return Access(Space.SHARED, address.read(wave) + offset.read(wave), active_lanes(wave), size)


def _load(size: int, read: Reader) -> Action:
    lds_address, (locate, _) = read.vectors(), global_address(read, lambda: None)
    queue, payload = _required(read_copy_queue(read)), Payload(size)
    read.ignore(CACHE_POLICY)
    read.uses(Space.SHARED)
    read.kind, read.cost = Kind.COPY, 3 * MEMORY_COST

    def run(wave: Wave) -> None:
        # Copies reach global memory in order.
        queue.land_stores(wave)
        destination = without_masked_lanes(_in_lds(wave, lds_address, locate.offset, size))
        sources = [replace(access, mask=destination.mask) for access in locate.accesses(wave, size, "load")]
        words = load_words(wave, payload.words, payload, sources)
        poison(wave, destination)
        queue.push_load(wave, destination, words)
        queue.count_issue(wave)

    return run


def _store(size: int, read: Reader) -> Action:
    read.sources_follow()
    locate, lds_address = global_address(read, read.vectors)
    queue = _required(read_copy_queue(read))
    read.ignore(CACHE_POLICY)
    read.uses(Space.SHARED)
    read.kind, read.cost = Kind.COPY, 3 * MEMORY_COST

    def run(wave: Wave) -> None:
        source, (destination,) = _in_lds(wave, lds_address, locate.offset, size), locate.accesses(wave, size, "store")
        wave.load(replace(source, role=Role.ISSUED))
        poison(wave, destination)
        queue.push_store(wave, source, destination.addresses)
        queue.count_issue(wave)

    return run


for _size in (1, 4, 8, 16):
    # Each workgroup of a cluster asks for its own copy, so sharing one changes only the time taken.
    for _segment in ("global", "cluster"):
        define(f"{_segment}_load_async_to_lds_b{8 * _size}", partial(_load, _size), GFX1250)
    define(f"global_store_async_from_lds_b{8 * _size}", partial(_store, _size), GFX1250)


@instruction("ds_atomic_async_barrier_arrive_b64", needs=GFX1250)
def arrive_after_copies(read: Reader) -> Action:
    read.sources_follow()
    address, offset, queue = read.vectors(), read.offset(), _required(read_copy_queue(read))
    # It joins the queue, which may make an earlier copy land.
    read.uses(Space.SHARED, Space.GLOBAL)
    read.kind = Kind.COPY

    def run(wave: Wave) -> None:
        barrier = _in_lds(wave, address, offset, 8)
        wave.load(replace(barrier, role=Role.PROBE))
        queue.push_arrival(wave, barrier)
        queue.count_issue(wave)

    return run


def _move_tensor(is_store: bool, read: Reader) -> Action:
    """It ignores EXEC. Groups of the descriptor that are left out read as zeros."""
    groups = [read.scalars(words) for words in tensor_descriptor.GROUP_WORDS if read.note(bool(read.peek().file))]
    queue = _required(read_tensor_queue(read))
    read.ignore(CACHE_POLICY)
    read.uses(Space.GLOBAL, Space.SHARED)
    read.kind, read.cost = Kind.COPY, _TENSOR_COST

    def run(wave: Wave) -> None:
        words = broadcast(wave.scalar(ZERO), wave.size)
        for lane, word in enumerate(group.word(wave, offset) for group in groups for offset in range(group.length)):
            words = np.where(wave.lane_numbers == lane, word, words)
        queue.issue(wave, words, is_store)

    return run


define("tensor_load_to_lds", partial(_move_tensor, False), GFX1250)
define("tensor_store_from_lds", partial(_move_tensor, True), GFX1250)
