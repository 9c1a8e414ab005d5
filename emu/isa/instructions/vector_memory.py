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
from emu.isa.fidelity import EXACT, unverified
from emu.isa.operands import join_words, word_count
from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.transfers import MEMORY_COST, Payload, load_into, store_from
from emu.isa.vector_alu import f32, f64, i32, i64, u32, u64
from emu.isa.wave import Action, InstructionFault, Status, Wave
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
        raise UnsupportedError("loads directly into LDS are not emulated")
    destination = read.vectors(payload.words)
    locate, _ = read_address(read, lambda: None)
    widened = read.note(payload.size == 4 and _seeds_swap_loop(read))
    # Only a load that bypasses the unit's cache can see another workgroup's write.
    read.orders_workgroups = polls = read.flag("sc1" if read.target.has(Feature.GFX940) else "glc")
    read.ignore(_CACHE_POLICY)
    read.cost = MEMORY_COST

    def run(wave: Wave) -> Status:
        accesses = [replace(access, widened=widened) for access in locate(wave, payload.size, "load")]
        load_into(wave, destination, payload, accesses)
        return Status.POLLED if polls else Status.NEXT

    return run


def _store(read_address: Addressing, payload: Payload, read: Reader) -> Action:
    locate, data = read_address(read, lambda: read.vectors(payload.words))
    read.ignore(_CACHE_POLICY)
    read.cost = MEMORY_COST
    return lambda wave: store_from(wave, data.words(wave), payload, locate(wave, payload.size, "store"))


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
        for access in locate(wave, size, "atomic update"):
            if wave.unusual(access.mask & (access.addresses % size != 0)):
                raise InstructionFault(f"the address of an atomic update is not a multiple of {size}")
            found = wave.update(replace(access, widened=size == 4), atomic.combine, operands)
            old = np.where(access.mask, found, old)
        if returns:
            (destination or data).write(wave, old, wave.active())
        return Status.POLLED if returns else Status.NEXT

    return run


_ATOMICS = {
    "add_f32": Atomic(atomics.add_floats, f32),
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
        define(f"{_segment}_load_{_name}", partial(_load, _read_address, _payload), Feature.GFX9)
    for _name, _payload in _STORES.items():
        define(f"{_segment}_store_{_name}", partial(_store, _read_address, _payload), Feature.GFX9)
    for _name, _operation in _ATOMICS.items() if _segment != "scratch" else ():
        _fidelity = _SUBNORMAL_SUMS if _name == "add_f32" else EXACT
        define(f"{_segment}_atomic_{_name}", partial(_atomic, _read_address, _operation), Feature.GFX9, _fidelity)
