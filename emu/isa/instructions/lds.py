"""Reads, writes and atomics on the local data share (CDNA3 manual, 11.3 and 12.12)."""

from functools import partial

import numpy as np

from emu.errors import UnsupportedError
from emu.isa import atomics, floats
from emu.isa.atomics import Atomic
from emu.isa.fidelity import EXACT, unverified
from emu.isa.items import pack_items
from emu.isa.mode import Mode
from emu.isa.operands import Field, Vectors, word_count
from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.transfers import MEMORY_COST, Payload, load_into, store_from
from emu.isa.vector_alu import f16, f32, f64, i32, i64, suffix, u32, u64
from emu.isa.wave import Access, Action, InstructionFault, Space, Wave
from emu.native.lanes import Lanes
from emu.targets import Feature

_WORDS = {f"b{8 * size}": Payload(size) for size in (4, 8, 12, 16)}
_READS = _WORDS | {"u8": Payload(1), "i8": Payload(1, True), "u16": Payload(2), "i16": Payload(2, True)}
_WRITES = _WORDS | {
    "b8": Payload(1),
    "b16": Payload(2),
    "b8_d16_hi": Payload(1, from_upper_half=True),
    "b16_d16_hi": Payload(2, from_upper_half=True),
}


def _read_offsets(read: Reader, pair_stride: int) -> list[Field]:
    """One offset in bytes, or for a pair of elements two offsets in strides."""
    read.cost = MEMORY_COST
    return [read.offset(name, pair_stride) for name in ("offset0", "offset1")] if pair_stride else [read.offset()]


def _accesses(wave: Wave, address: Vectors, offsets: list[Field], size: int) -> list[Access]:
    return [
        Access(Space.LDS, address.read(wave) + offset.read(wave), wave.active(), size, element * size // 4)
        for element, offset in enumerate(offsets)
    ]


def _read(payload: Payload, pair_stride: int, read: Reader) -> Action:
    destination, address = read.vectors(payload.words * (2 if pair_stride else 1)), read.vectors()
    offsets = _read_offsets(read, pair_stride)
    return lambda wave: load_into(wave, destination, payload, _accesses(wave, address, offsets, payload.size))


def _read_transposed(total_bits: int, size: int, read: Reader) -> Action:
    """Each 16 lanes read a matrix of 16 columns row by row, and each gets one column."""
    payload, count = Payload(total_bits // 8), total_bits // size
    destination, address, offsets = read.vectors(payload.words), read.vectors(), _read_offsets(read, 0)
    lanes = np.arange(read.target.wave_size)
    word, low = np.divmod((lanes % count * size).astype(u32), 32)

    def run(wave: Wave) -> None:
        if wave.unusual(~wave.active()):
            raise InstructionFault("a transposing read needs every lane to be active")
        (access,) = _accesses(wave, address, offsets, payload.size)
        loaded, column = wave.load(access), []
        for row in range(count):
            sources = lanes - lanes % 16 + lanes % 16 // count + 16 // count * row
            moved = [value[sources] for value in loaded]
            item = _pick(moved, word) >> low
            column.append(item | (_pick(moved, word + 1) << (32 - low)) if 32 % size else item)
        destination.write_words(wave, pack_items(column, size), None)

    return run


def _pick(words: list[Lanes], index: Lanes) -> Lanes:
    """A different word in each lane."""
    return words[0] if len(words) == 1 else np.where(index == 0, words[0], _pick(words[1:], index - 1))


def _write(payload: Payload, pair_stride: int, read: Reader) -> Action:
    address, data = read.vectors(), [read.vectors(payload.words) for _ in range(2 if pair_stride else 1)]
    offsets = _read_offsets(read, pair_stride)

    def run(wave: Wave) -> None:
        words = [word for registers in data for word in registers.words(wave)]
        # Where both offsets are equal, only the first element is written.
        store_from(wave, words, payload, _accesses(wave, address, offsets, payload.size)[::-1])

    return run


def _atomic(atomic: Atomic, returns: bool, read: Reader) -> Action:
    words = word_count(atomic.dtype)
    destination = read.vectors(words) if returns else None
    address, data = read.vectors(), [read.vectors(words) for _ in range(atomic.operand_count)]
    offsets = _read_offsets(read, 0)
    atomic = _under_mode(atomic, read.mode())

    def run(wave: Wave) -> None:
        (access,) = _accesses(wave, address, offsets, atomic.dtype.itemsize)
        old = wave.update(access, atomic.combine, [registers.read(wave) for registers in data])
        if destination:
            destination.write(wave, old, access.mask)

    return run


def _under_mode(atomic: Atomic, mode: Mode) -> Atomic:
    if atomic == Atomic(atomics.add_floats, f32):

        def add(*operands: Lanes) -> Lanes:
            total = atomics.add_floats(*(floats.flush(x) if mode.flushes_inputs(f32) else x for x in operands))
            return floats.flush(total) if mode.flushes_results(f32) else total

        return Atomic(add, f32)
    is_packed = atomic.compute in (atomics.add_f16_pairs, atomics.add_bf16_pairs)
    if (is_packed or atomic.dtype.kind == "f") and mode.flushes_inputs(f16 if is_packed else atomic.dtype):
        raise UnsupportedError("this LDS atomic is not emulated while MODE flushes subnormals")
    return atomic


for _name, _payload in _READS.items():
    define(f"ds_read_{_name}", partial(_read, _payload, 0), Feature.GFX9)
for _name, _payload in _WRITES.items():
    define(f"ds_write_{_name}", partial(_write, _payload, 0), Feature.GFX9)
for _total, _size in ((64, 16), (64, 8), (64, 4), (96, 6)):
    _fidelity = unverified("the manual does not give the lanes, and Triton does not use it") if _size == 6 else EXACT
    define(f"ds_read_b{_total}_tr_b{_size}", partial(_read_transposed, _total, _size), Feature.GFX950, _fidelity)
for _size in (4, 8):
    for _name, _stride in (("2", _size), ("2st64", 64 * _size)):
        define(f"ds_read{_name}_b{8 * _size}", partial(_read, Payload(_size), _stride), Feature.GFX9)
        define(f"ds_write{_name}_b{8 * _size}", partial(_write, Payload(_size), _stride), Feature.GFX9)


def _define_atomic(operation: str, ending: str, atomic: Atomic) -> None:
    define(f"ds_{operation}_{ending}", partial(_atomic, atomic, False), Feature.GFX9)
    define(f"ds_{operation}_rtn_{ending}", partial(_atomic, atomic, True), Feature.GFX9)


_define_atomic("pk_add", "f16", Atomic(atomics.add_f16_pairs, u32))
_define_atomic("pk_add", "bf16", Atomic(atomics.add_bf16_pairs, u32))
for _unsigned, _signed, _float in ((u32, i32, f32), (u64, i64, f64)):
    _raw = f"b{8 * _unsigned.itemsize}"
    for _name, _compute in (atomics.ARITHMETIC | {"rsub": lambda old, minuend: minuend - old}).items():
        _define_atomic(_name, suffix(_unsigned), Atomic(_compute, _unsigned))
    for _name, _compute in atomics.LOGIC.items():
        _define_atomic(_name, _raw, Atomic(_compute, _unsigned))
    for _type in (_unsigned, _signed):
        _define_atomic("min", suffix(_type), Atomic(np.minimum, _type))
        _define_atomic("max", suffix(_type), Atomic(np.maximum, _type))
    _define_atomic("add", suffix(_float), Atomic(atomics.add_floats, _float))
    _define_atomic("min", suffix(_float), Atomic(atomics.minimum_float, _float))
    _define_atomic("max", suffix(_float), Atomic(atomics.maximum_float, _float))
    _define_atomic("mskor", _raw, Atomic(lambda old, cleared, added: (old & ~cleared) | added, _unsigned, 2))
    # The expected value comes first here, unlike in memory atomics.
    _define_atomic("cmpst", _raw, Atomic(lambda old, wanted, new: np.where(old == wanted, new, old), _unsigned, 2))
    define(f"ds_wrxchg_rtn_{_raw}", partial(_atomic, Atomic(atomics.exchange, _unsigned), True), Feature.GFX9)
