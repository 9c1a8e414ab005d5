"""Two vector operations in one instruction, written `x :: y` (RDNA3 manual, 7.6; CDNA5 manual, 7.8)."""

from functools import partial
from typing import Any, cast

from emu.errors import UnsupportedError
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registry import define, find_definition
from emu.isa.interface import Action, Wave
from emu.targets import Feature

_PREFIX = "v_dual_"
_HALVES = {
    Feature.GFX11: "fmac_f32 fmaak_f32 fmamk_f32 mul_f32 add_f32 sub_f32 subrev_f32 mul_dx9_zero_f32 mov_b32 "
    "cndmask_b32 max_f32 min_f32 add_nc_u32 lshlrev_b32 and_b32",
    Feature.RDNA: "dot2acc_f32_f16 dot2acc_f32_bf16",
    Feature.GFX12: "max_num_f32 min_num_f32",
    Feature.GFX1250: "sub_nc_u32 lshrrev_b32 ashrrev_i32 max_i32 min_i32 bitop2_b32 fma_f32 fma_f64 add_f64 mul_f64 "
    "max_num_f64 min_num_f64",
}


class _HeldWrites:
    """A wave whose writes to vector registers wait until the other operation has read its own."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self.writes: list[tuple[Any, ...]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wave, name)

    def set_vector(self, *write: Any) -> None:
        self.writes.append(write)


def _decode_half(name: str, operands: list[str], read: Reader) -> Action:
    """As the instruction of the same name, with the operands that go without saying."""
    is_known = name.startswith(_PREFIX) and find_definition(name, read.target)
    alone = "v_" + name.removeprefix(_PREFIX)
    if alone == "v_cndmask_b32" and len(operands) == 3:
        operands = [*operands, "vcc_lo"]
    if alone == "v_bitop2_b32":
        alone, operands = "v_bitop3_b32", [*operands[:3], "0", *operands[3:]]
    definition = find_definition(read.note(alone), read.target)
    if not is_known or definition is None:
        raise UnsupportedError(f"unknown instruction {name} for {read.target.name}")
    read.restart(operands)
    return definition.decode(read)


def _decode(name: str, read: Reader) -> Action:
    tokens = read.rest()
    if "::" not in tokens[:-1]:
        raise UnsupportedError("a dual instruction needs a second operation after ::")
    middle = tokens.index("::")
    first, second = (
        _decode_half(name, tokens[:middle], read),
        _decode_half(tokens[middle + 1], tokens[middle + 2 :], read),
    )
    read.cost = 2

    def run(wave: Wave) -> None:
        held = _HeldWrites(wave)
        first(cast(Wave, held))
        second(wave)
        for write in held.writes:
            wave.set_vector(*write)

    return run


for _needs, _names in _HALVES.items():
    for _name in _names.split():
        define(_PREFIX + _name, partial(_decode, _PREFIX + _name), _needs)
