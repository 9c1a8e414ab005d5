"""Loads, stores and atomics on buffer, global, flat and scratch memory (CDNA3 manual, 12.13 and 12.15)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.isa import addressing, atomics
from emu.isa.addressing import Locator
from emu.isa.atomics import Atomic
from emu.isa.copy_queue import poison, read_queue
from emu.isa.fidelity import EXACT, Fidelity, unverified
from emu.isa.operands import join_words, word_count
from emu.isa.reader import Reader
from emu.isa.registry import Decoder, define
from emu.isa.transfers import MEMORY_COST, Payload, load_into, load_words, store_from
from emu.isa.vector_alu import f32, f64, i32, i64, u32, u64
from emu.isa.wave import M0, Access, Action, InstructionFault, Space, Status, Wave
from emu.native.lanes import Lanes
from emu.targets import Feature

Addressing = Callable[[Reader, Callable[[], Any]], tuple[Locator, Any]]

_CACHE_POLICY = "sc0|sc1|nt|glc|slc"
_SWAP_LOOP_LENGTH = 48

_WORDS = {"dword": Payload(4), "dwordx2": Payload(8), "dwordx3": Payload(12), "dwordx4": Payload(16)}
_LOADS = _WORDS | {"ubyte": Payload(1), "sbyte": Payload(1, True), "ushort": Payload(2), "sshort": Payload(2, True)}
_STORES = _WORDS | {
    "byte": Payload(1),
    "short": Payload(2),
    "byte_d16_hi": Payload(1, from_upper_half=True),
    "short_d16_hi": Payload(2, from_upper_half=True),
}


def _seeds_swap_loop(read: Reader) -> bool:
    """Whether a compare-and-swap on the loaded register follows, as in the loops behind narrow atomics."""
    return any("atomic_cmpswap" in later.mnemonic for later in islice(read.following(), _SWAP_LOOP_LENGTH))


def _load(read_address: Addressing, payload: Payload, read: Reader) -> Action:
    if read.flag("lds"):
        return _load_into_lds(read_address, payload, read)
    destination = read.vectors(payload.words)
    locate, _ = read_address(read, lambda: None)
    widened = read.note(payload.size == 4 and _seeds_swap_loop(read))
    # Only a load that bypasses the unit's cache can see another workgroup's write.
    read.orders_workgroups = polls = read.flag("sc1" if read.target.has(Feature.GFX940) else "glc")
    read.ignore(_CACHE_POLICY)
    read.cost = MEMORY_COST

    def run(wave: Wave) -> Status:
        accesses = [replace(access, widened=widened) for access in locate.accesses(wave, payload.size, "load")]
        load_into(wave, destination, payload, accesses)
        return Status.POLLED if polls else Status.NEXT

    return run


def _load_into_lds(read_address: Addressing, payload: Payload, read: Reader) -> Action:
    """CDNA4 manual, 9.1.9 and 10.3. Lanes write side by side, from the address in M0."""
    locate, _ = read_address(read, lambda: None)
    queue, lds_limit = read_queue(read), read.target.lds_bytes
    if queue is None or payload.size == 8 or (payload.size > 4 and not read.target.has(Feature.GFX950)):
        raise UnsupportedError(f"{read.target.name} cannot load {payload.size} bytes straight into LDS")
    read.ignore(_CACHE_POLICY)
    read.cost = 3 * MEMORY_COST

    def run(wave: Wave) -> None:
        base = wave.scalar(M0) & 0x3FFFC
        # Triton masks a whole wave's load by pointing it beyond the hardware's LDS.
        mask = wave.active() & (base < lds_limit)
        sources = [replace(access, mask=access.mask & mask) for access in locate.accesses(wave, payload.size, "load")]
        words = load_words(wave, payload.words, payload, sources)
        addresses = base + locate.offset.read(wave) + wave.lane_numbers * (4 if payload.words == 1 else 16)
        size = 16 if payload.size == 16 else 4
        pieces = [
            Access(Space.LDS, addresses + 4 * word, mask, size, word) for word in range(0, payload.words, size // 4)
        ]
        for piece in pieces:
            poison(wave, piece)
        for piece in pieces:
            queue.push(wave, piece, words[piece.first_word :][: size // 4])

    return run


def _counted(decode: Decoder, read: Reader) -> Action:
    action, queue = decode(read), read_queue(read)

    def run(wave: Wave) -> Any:
        status = action(wave)
        if queue:
            queue.count_issue(wave)
        return status

    return run


def _define(name: str, decode: Decoder, needs: Feature = Feature.GFX9, fidelity: Fidelity = EXACT) -> None:
    define(name, partial(_counted, decode), needs, fidelity)


def _store(read_address: Addressing, payload: Payload, read: Reader) -> Action:
    locate, data = read_address(read, lambda: read.vectors(payload.words))
    read.ignore(_CACHE_POLICY)
    read.cost = MEMORY_COST
    return lambda wave: store_from(wave, data.words(wave), payload, locate.accesses(wave, payload.size, "store"))


def _atomic(read_address: Addressing, atomic: Atomic, read: Reader) -> Action:
    size, words = atomic.dtype.itemsize, word_count(atomic.dtype)
    returns = read.flag("sc0" if read.target.has(Feature.GFX940) else "glc")
    # A buffer atomic returns the old value in place of its data.
    destination = read.vectors(words) if returns and read_address is not addressing.buffer_address else None
    locate, data = read_address(read, lambda: read.vectors(words * atomic.operand_count))
    read.ignore(_CACHE_POLICY)
    read.cost, read.orders_workgroups = 2 * MEMORY_COST, True

    def run(wave: Wave) -> Status:
        given = data.words(wave)
        operands = [join_words(given[first : first + words]) for first in range(0, len(given), words)]
        old: Lanes = 0
        for access in locate.accesses(wave, size, "atomic update"):
            if wave.unusual(access.mask & (access.addresses % size != 0)):
                raise InstructionFault(f"the address of an atomic update is not a multiple of {size}")
            found = wave.update(replace(access, widened=size == 4), atomic.combine, operands)
            old = np.where(access.mask, found, old)
        if returns:
            (destination or data).write(wave, old, wave.active())
        return Status.POLLED if returns else Status.NEXT

    return run


_ATOMICS = {
    "add_f32": Atomic(atomics.add_flushed, f32),
    "add_f64": Atomic(atomics.add_floats, f64),
    "min_f64": Atomic(atomics.minimum_float, f64),
    "max_f64": Atomic(atomics.maximum_float, f64),
    "pk_add_f16": Atomic(atomics.add_f16_pairs, u32),
    "pk_add_bf16": Atomic(atomics.add_bf16_pairs, u32),
}
for _ending, _unsigned, _signed in (("", u32, i32), ("_x2", u64, i64)):
    for _name, _compute in (atomics.ARITHMETIC | atomics.LOGIC | {"swap": atomics.exchange}).items():
        _ATOMICS[_name + _ending] = Atomic(_compute, _unsigned)
    _ATOMICS["cmpswap" + _ending] = Atomic(atomics.compare_and_swap, _unsigned, 2)
    for _letter, _type in (("u", _unsigned), ("s", _signed)):
        _ATOMICS[f"{_letter}min{_ending}"] = Atomic(np.minimum, _type)
        _ATOMICS[f"{_letter}max{_ending}"] = Atomic(np.maximum, _type)

_SUBNORMAL_SUMS = unverified("keeps subnormals, as the compiler assumes; the manual says that they are flushed")
_ADDRESSING: dict[str, Addressing] = {
    "buffer": addressing.buffer_address,
    "global": addressing.global_address,
    "flat": addressing.flat_address,
    "scratch": addressing.scratch_address,
}
for _segment, _read_address in _ADDRESSING.items():
    for _name, _payload in _LOADS.items():
        _define(f"{_segment}_load_{_name}", partial(_load, _read_address, _payload))
        if _segment == "global" and _payload.size != 8:
            _needs = Feature.GFX950 if _payload.size > 4 else Feature.GFX940
            _define(f"global_load_lds_{_name}", partial(_load_into_lds, _read_address, _payload), _needs)
    for _name, _payload in _STORES.items():
        _define(f"{_segment}_store_{_name}", partial(_store, _read_address, _payload))
    if _segment != "scratch":
        # The first definition that a target can have is the one it gets.
        _keeping = partial(_atomic, _read_address, Atomic(atomics.add_floats, f32))
        _define(f"{_segment}_atomic_add_f32", _keeping, Feature.GFX940, _SUBNORMAL_SUMS)
        for _name, _operation in _ATOMICS.items():
            _define(f"{_segment}_atomic_{_name}", partial(_atomic, _read_address, _operation))
