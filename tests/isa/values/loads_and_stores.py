"""Loads and stores, one lane at a time (CDNA3 manual, 8 to 11; CDNA5 manual, 8 to 11)."""

import re

import numpy as np

from emu.isa.amdgcn.generations import GFX1250, RDNA
from emu.isa.amdgcn.registers import EXEC
from tests.support.numbers import Integer
from tests.support.value_tests import sgprs, value_test, vgprs

OFFSET = 16  # the instruction's own
DATA = 8  # its first register
_SIZES = {"byte": 8, "short": 16, "dword": 32}
# A size as one generation or another spells it, with the half of a register that it may use.
PAYLOAD = r"(d16_(hi_)?)?([us]?(byte|short)|dword(x\d+)?|[biu]\d+)(_d16(_hi)?)?"


def payload_of(name):
    """The type of what a lane moves, and the bit at which it starts in its register."""
    if old := re.search(r"_([us]?)(byte|short|dword)(?:x(\d+))?", name):
        kind = Integer(_SIZES[old[2]] * int(old[3] or 1), old[1] == "s")
    else:
        letter, bits = re.findall(r"_([biu])(\d+)", name)[-1]
        kind = Integer(int(bits), letter == "i")
    return kind, 16 if "d16_hi" in name else 0


def point_at(wave, start, offsets):
    """v1 gets the offsets, v[2:3] whole addresses, s[4:5] the base, and s[4:7] a descriptor of all the memory."""
    wave.put(1, offsets, np.uint32)
    wave.put(2, start + np.array(offsets), np.uint64)
    wave.set_pair(4, start)
    size = wave.now.memory.nbytes
    wave.s[6:8] = (size >> 7, 0) if wave.is_in(GFX1250) else (size, 0x31027000 if wave.is_in(RDNA) else 0x27000)


def scattered(wave, name, step=48):
    """Sets up addresses. Returns the part of the state that `name` reaches, and where each active lane does."""
    start, active = wave.randomise(), wave.activate_some()
    if name.startswith("scratch"):
        offsets = 4 * wave.rng.integers(0, 8, wave.size)
        wave.put(1, offsets, np.uint32)
        return "scratch", {lane: 64 * lane + offsets[lane] + OFFSET for lane in active}
    offsets = step * wave.rng.permutation(wave.size)
    point_at(wave, start, offsets)
    return "lds" if name.startswith("ds") else "memory", {lane: offsets[lane] + OFFSET for lane in active}


def statements(name, data, result=""):
    """Each way to write its address. `data` is for a store or an atomic, and `result` for a load or an atomic."""
    segment = name.partition("_")[0]
    if segment == "buffer":
        return [f"{name} {data or result}, v1, s[4:7], 0 offen offset:{OFFSET}"]
    addresses = {"ds": [("v1", "")], "flat": [("v[2:3]", "")], "scratch": [("v1", "off")]}
    return [
        f"{name} {', '.join(filter(None, [result, address, data, base]))} offset:{OFFSET}"
        for address, base in addresses.get(segment, [("v1", "s[4:5]"), ("v[2:3]", "off")])
    ]


def read(memory, place, kind):
    return kind.wrap(int.from_bytes(memory[place : place + kind.bits // 8].tobytes(), "little"))


def write(memory, place, kind, value):
    memory[place : place + kind.bits // 8] = list((value % 2**kind.bits).to_bytes(kind.bits // 8, "little"))


def in_registers(registers, first, lane):
    """The four registers from `first`, as one number."""
    return int.from_bytes(registers[first : first + 4, lane].tobytes(), "little")


def set_registers(registers, first, lane, bits, value):
    registers[first : first + -(-bits // 32), lane] = Integer(32).split(value, -(-bits // 32))


@value_test(f"(buffer|global|flat|scratch|cluster)_load_{PAYLOAD} ds_(read|load)_{PAYLOAD}")
def load(wave, name):
    kind, low_bit = payload_of(name)
    for text in statements(name, "", vgprs(DATA, kind.bits)):
        (part, places), expected = scattered(wave, name), wave.copy()
        for lane, place in places.items():
            value = read(getattr(wave.now, part), place, kind)
            if "d16" in name:
                # The other half is cleared where the registers have ECC (CDNA5 manual, 13.1.2).
                other = int(wave.v[DATA, lane]) & (0xFFFF0000 >> low_bit) if wave.is_in(RDNA) else 0
                value = value % 65536 << low_bit | other
            set_registers(expected.v, DATA, lane, kind.bits, value)
        wave.expect(text, expected)


@value_test(f"(buffer|global|flat|scratch)_store_{PAYLOAD} ds_(write|store)_{PAYLOAD}")
def store(wave, name):
    kind, low_bit = payload_of(name)
    for text in statements(name, vgprs(DATA, kind.bits)):
        (part, places), expected = scattered(wave, name), wave.copy()
        for lane, place in places.items():
            write(getattr(expected, part), place, kind, in_registers(wave.v, DATA, lane) >> low_bit)
        wave.expect(text, expected)


@value_test(r"ds_(read2|write2)(st64)?_b(32|64) ds_(load|store)_2addr(_stride64)?_b(32|64)")
def two_elements(wave, name):
    kind, _ = payload_of(name)
    stride = kind.bits // 8 * (64 if re.search("st(ride)?64", name) else 1)
    (_, places), expected = scattered(wave, name, step=32 if stride <= 8 else kind.bits // 8), wave.copy()
    is_load, firsts = bool(re.search("read|load", name)), (DATA, DATA + kind.bits // 32)
    for lane, place in places.items():
        for first, offset in zip(firsts, (3, 1), strict=True):
            address = place - OFFSET + offset * stride
            if is_load:
                set_registers(expected.v, first, lane, kind.bits, read(wave.lds, address, kind))
            else:
                write(expected.lds, address, kind, in_registers(wave.v, first, lane))
    data = ", ".join(vgprs(first, kind.bits) for first in firsts)
    operands = f"{vgprs(DATA, 2 * kind.bits)}, v1" if is_load else f"v1, {data}"
    wave.expect(f"{name} {operands} offset0:3 offset1:1", expected)


@value_test(f"s_load_{PAYLOAD}")
def scalar_load(wave, name):
    kind, _ = payload_of(name)
    wave.set_pair(4, wave.randomise() + 256)
    wave.set_pair(EXEC, 0)
    wave.s[6] = 64
    for written, offset in (("0x28", 40), ("-0x10", -16), ("s6", 64), ("s6 offset:0x8", 72)):
        # One of each sign.
        wave.now.memory[256 + offset :][:2] = 0x85 if offset > 60 else 0x75
        expected = wave.copy()
        expected.set_scalars(16, read(wave.now.memory, 256 + offset, kind), kind.bits)
        wave.expect(f"{name} {sgprs(16, kind.bits)}, s[4:5], {written}", expected)


# As Triton's lowering has it. The lanes of a group each get one column: the item at their place in the group. Which
# lane read the row is given bit by bit, from the lowest: "r" is a bit of the row's number, and "g" one of the group's.
READERS = {
    "ds_read_b64_tr_b16": (16, "ggrrgg"),
    "ds_read_b64_tr_b8": (8, "grrrgg"),
    "ds_read_b64_tr_b4": (4, "rrrrgg"),
    "ds_load_tr16_b128": (16, "rrrgg"),
    "ds_load_tr8_b64": (8, "rrgrg"),
    "ds_load_tr4_b64": (4, "rrrgr"),
}


@value_test(" ".join(READERS))
def transposing_load(wave, name):
    bits, letters = READERS[name]
    item, count = Integer(bits), 2 ** letters.count("r")
    scattered(wave, name)
    wave.set_pair(EXEC, 2**wave.size - 1)
    expected, columns = wave.copy(), np.zeros((wave.size // count, count, count), object)
    for reader in wave.lanes:
        row, group = (
            int(
                "".join(
                    bit
                    for bit, letter in zip(f"{reader:0{len(letters)}b}", letters[::-1], strict=True)
                    if letter == wanted
                ),
                2,
            )
            for wanted in "rg"
        )
        columns[group, :, row] = item.split(read(wave.lds, wave.v[1, reader] + OFFSET, Integer(bits * count)), count)
    for lane, column in enumerate(columns.reshape(wave.size, count)):
        set_registers(expected.v, DATA, lane, bits * count, item.join(column))
    wave.expect(f"{name} {vgprs(DATA, bits * count)}, v1 offset:{OFFSET}", expected)
