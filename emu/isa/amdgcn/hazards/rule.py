"""The shape of a rule, and the ways in which the distance between two instructions is measured."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from emu.isa.amdgcn.generations import Targets
from emu.isa.amdgcn.hazards.steps import Step
from emu.isa.interface import Standing

_MOST_NEEDED = 20  # by any rule
_LONGEST_NOP = 16  # s_nop has four bits on CDNA
# The lowest bit and the width of each counter in the operand of s_waitcnt_depctr and s_wait_alu.
_ALU_COUNTERS = {"sa_sdst": (0, 1), "va_vcc": (1, 1), "vm_vsrc": (2, 3), "va_sdst": (9, 3), "va_vdst": (12, 4)}
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|0|[1-9]\d*")


class Gap(NamedTuple):
    """What has come since the first instruction."""

    length: int = 0  # in the unit of the rule
    peers: int = 0  # instructions that go through the same pipeline as the first


SAFE = Gap(_MOST_NEEDED)


@dataclass(frozen=True)
class Measure:
    unit: str  # in the plural; empty where only a wait helps
    advance: Callable[[Gap, Step, Step], Gap]  # from the gap, the first instruction and the one that now passes
    filler: Callable[[int], str]  # the text that adds so much to a gap


@dataclass(frozen=True)
class Rule:
    """A hazard lies where the registers of `first` and `second` overlap, and the gap between them is too short."""

    targets: Targets
    trouble: str
    first: Callable[[Step], int]
    second: Callable[[Step], int]
    needs: int | Callable[[Step, Step], int]
    measure: Measure
    standing: Standing = Standing.REQUIRED
    doubt: str = ""  # why it is not required
    is_omitted_by_llvm: bool = False  # the manual asks for it, and compiled code has always done without

    @property
    def reach(self) -> int:
        return self.needs if isinstance(self.needs, int) else _MOST_NEEDED

    def needed(self, first: Step, second: Step) -> int:
        return self.needs if isinstance(self.needs, int) else self.needs(first, second)


def immediate_of(step: Step) -> int | None:
    return int(step.text, 0) if _NUMBER.fullmatch(step.text) else None


def wait_states_of(step: Step) -> int:
    return (immediate_of(step) or 0) % _LONGEST_NOP + 1 if step.name == "s_nop" else 1


def _nops(count: int) -> str:
    lengths = [min(count - done, _LONGEST_NOP) for done in range(0, count, _LONGEST_NOP)]
    return " and ".join(f"`s_nop {length - 1}`" for length in lengths)


def _vector_nops(count: int) -> str:
    return "`v_nop`" if count == 1 else f"{count} times `v_nop`"


WAIT_STATES = Measure("wait states", lambda gap, first, step: Gap(gap.length + wait_states_of(step)), _nops)
VALU_SLOTS = Measure("VALU instructions", lambda gap, first, step: Gap(gap.length + step.is_valu), _vector_nops)


def only_a_wait(text: str, advance: Callable[[Gap, Step, Step], Gap]) -> Measure:
    return Measure("", advance, lambda count: f"`{text}`")


def waits_for(step: Step, counter: str, limit: int = 0) -> bool:
    """Whether it brings one of the ALU's counters down to `limit` or below."""
    if step.name not in ("s_wait_alu", "s_waitcnt_depctr"):
        return step.name == "s_wait_idle"
    return _alu_limits(step.text).get(counter, limit + 1) <= limit


@lru_cache(maxsize=256)
def _alu_limits(text: str) -> dict[str, int]:
    named = {name: int(limit) for name, limit in re.findall(r"depctr_(\w+)\((\d+)\)", text)}
    limits = {}
    for name, (lowest, width) in _ALU_COUNTERS.items():
        most = (1 << width) - 1
        limit = (int(text, 0) >> lowest) & most if _NUMBER.fullmatch(text) else named.get(name, most)
        if limit < most:
            limits[name] = limit
    return limits
