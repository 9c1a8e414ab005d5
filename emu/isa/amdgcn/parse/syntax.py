"""The text of operands."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from emu.errors import UnsupportedError
from emu.isa.amdgcn import registers

_TOKEN = re.compile(r'(?:"(?:[^"\\]|\\.)*"|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\)|[^\s,])+')
_REGISTER = re.compile(r"(v|a|s|ttmp)(?:(\d{1,4})|\[(\d{1,4})(?::(\d{1,4}))?\])")
_REMARK = re.compile(r"\s*/\*[^*]*\*/")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]{1,16}|0|[1-9]\d{0,19})")
_FLOAT = re.compile(r"-?\d+\.\d*(e[-+]?\d+)?")
_RELOCATION = re.compile(r"(.+)@rel(?:32@(lo|hi)|64)([-+]\d+)?")
_LONG_JUMP = re.compile(r"\(?([\w.$]+)-([\w.$]+)\)?(&4294967295|>>32)?")
_FILE_SIZES = {"v": 256, "a": 256, "s": registers.SGPR_COUNT, "ttmp": 16}
_OVERHANG = 31  # on gfx1250 a run of vector registers may go on past v255
_APERTURES = {
    "src_shared_base": registers.LDS_APERTURE,
    "src_private_base": registers.SCRATCH_APERTURE,
    "src_flat_scratch_base_lo": registers.LANE_SCRATCH_APERTURE,
    "src_flat_scratch_base_hi": registers.LANE_SCRATCH_APERTURE >> 32,
}
_NAMED_REGISTERS = {
    "vcc": (registers.VCC, 2),
    "vcc_lo": (registers.VCC, 1),
    "vcc_hi": (registers.VCC + 1, 1),
    "exec": (registers.EXEC, 2),
    "exec_lo": (registers.EXEC, 1),
    "exec_hi": (registers.EXEC + 1, 1),
    "flat_scratch": (102, 2),
    "flat_scratch_lo": (102, 1),
    "flat_scratch_hi": (103, 1),
    "m0": (registers.M0, 1),
    "scc": (registers.SCC, 1),
    "src_scc": (registers.SCC, 1),
    "null": (registers.ZERO, 1),
}


@dataclass(frozen=True)
class Operand:
    """A run of registers, or a constant if `file` is empty."""

    file: str = ""  # "v", "a" or "s"
    index: int = 0
    count: int = 0
    constant: int | float = 0
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False
    half: str = ""  # "l" or "h"
    is_whole: bool = False  # a 64-bit literal that is written out in full

    @property
    def is_null(self) -> bool:
        return (self.file, self.index) == ("s", registers.ZERO)

    def overlaps(self, other: "Operand") -> bool:
        apart = self.index + self.count <= other.index or other.index + other.count <= self.index
        return bool(self.file) and self.file == other.file and not apart


def split_tokens(text: str) -> list[str]:
    """Operands and modifiers, in order."""
    return _TOKEN.findall(_REMARK.sub("", text) if "/*" in text else text)


@lru_cache(maxsize=1 << 14)
def parse_operand(text: str) -> Operand | None:
    """None if `text` is neither registers nor a number."""
    if match := _REGISTER.fullmatch(text):
        file, first = match[1], int(match[2] or match[3])
        count = int(match[4] or first) - first + 1
        if count < 1 or first + count > _FILE_SIZES[file] + _OVERHANG * (file == "v" and first < 256):
            return None
        return Operand("s", registers.TTMP0 + first, count) if file == "ttmp" else Operand(file, first, count)
    if match := re.fullmatch(r"(v\d+)\.([lh])", text):
        return (inner := parse_operand(match[1])) and replace(inner, half=match[2])
    if text in _NAMED_REGISTERS:
        return Operand("s", *_NAMED_REGISTERS[text])
    if text in _APERTURES:
        return Operand(constant=_APERTURES[text])
    if _INTEGER.fullmatch(text):
        return Operand(constant=int(text, 0))
    if _FLOAT.fullmatch(text):
        return Operand(constant=float(text))
    if match := re.fullmatch(r"-([^-].*)|neg\((.*)\)", text[:64]):
        return (inner := parse_operand(match[1] or match[2])) and replace(inner, negated=True)
    if match := re.fullmatch(r"\|(.+)\||abs\((.*)\)", text[:64]):
        return (inner := parse_operand(match[1] or match[2])) and replace(inner, absolute=True)
    if match := re.fullmatch(r"lit(64)?\((.*)\)", text[:64]):
        return (inner := parse_operand(match[2])) and replace(inner, is_whole=bool(match[1]))
    if match := re.fullmatch(r"sext\((.*)\)", text[:64]):
        return (inner := parse_operand(match[1])) and replace(inner, sign_extended=True)
    return None


@lru_cache(maxsize=1 << 12)
def registers_in(text: str) -> tuple[Operand, ...]:
    return tuple(operand for token in split_tokens(text) if (operand := parse_operand(token)) and operand.file)


def find_symbol(name: str, symbols: Mapping[str, int]) -> int:
    if (address := symbols.get(name.strip('"'))) is None:
        raise UnsupportedError(f"unknown operand {name}")
    return address


def evaluate_relocation(text: str, symbols: Mapping[str, int], instruction_address: int) -> int:
    if match := _RELOCATION.fullmatch(text):
        # Relative to the literal, which follows the instruction's first word.
        distance = find_symbol(match[1], symbols) + int(match[3] or 0) - (instruction_address + 4)
        return {"lo": distance & 0xFFFFFFFF, "hi": distance >> 32, None: distance}[match[2]]
    if match := _LONG_JUMP.fullmatch(text):
        distance = find_symbol(match[1], symbols) - find_symbol(match[2], symbols)
        return {">>32": distance >> 32, None: distance}.get(match[3], distance & 0xFFFFFFFF)
    raise UnsupportedError(f"unknown operand {text}")
