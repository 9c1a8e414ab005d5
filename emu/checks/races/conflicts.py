"""Turns the shadow's suspects into findings. A read counts only if altering its result changes what happens."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.checks.findings import Finding, Site
from emu.checks.races import shadow
from emu.checks.races.order import Words
from emu.checks.races.reruns import Effect, Reruns
from emu.checks.races.shadow import Trouble
from emu.checks.sites import element_at, site_of
from emu.machine.dispatch import Dispatch
from emu.machine.observers.ledger import ALTERATION_TYPE


class _Wording(NamedTuple):
    check: str
    message: str
    action: str
    other_action: str
    advice: str = ""  # a race's depends on who races


_WAIT = "wait for the transfer first: lower the count in wait_group or async_wait, with a barrier after it"
_WORDINGS = {
    Trouble.RACING_READ: _Wording("race", "a read and a write of {} race", "read", "written"),
    Trouble.RACING_WRITES: _Wording("race", "writes of different values to {} race", "written", "also written"),
    Trouble.EARLY_READ: _Wording(
        "wait", "{} is read before the transfer that fills it is waited for", "read", "transfer issued", _WAIT
    ),
    Trouble.EARLY_WRITE: _Wording(
        "wait", "{} is written while a transfer is still filling it", "written", "transfer issued", _WAIT
    ),
    Trouble.REFILL: _Wording(
        "wait",
        "{} is refilled while it is still being read",
        "read",
        "refilled",
        "finish the read first: wait for it if it is a transfer, and put a barrier before the refill; or add a buffer",
    ),
    Trouble.UNSET_READ: _Wording(
        "init",
        "unset {} reaches a global write, an address or a branch",
        "read",
        "",
        "write it first, give the masked copy a fill value (other=), or mask the value out with tl.where",
    ),
    Trouble.MISSED_BARRIER: _Wording(
        "sync",
        "waves disagree at a barrier: one ends without reaching it",
        "reached",
        "ended",
        "let every wave reach the same barriers: move the barrier out of code that only some waves run",
    ),
}
_WITHIN_A_PROGRAM = "put a barrier between the two: tl.debug_barrier(), or gl.barrier() in Gluon"
_BETWEEN_PROGRAMS = (
    "give each program its own elements, or use atomics; with a lock or flag, acquire and release it, "
    "and put tl.debug_barrier() before the release"
)


def _lane_flags(masks: Words) -> NDArray[np.uint8]:
    """[touch, lane]"""
    return np.unpackbits(np.ascontiguousarray(masks).view(np.uint8).reshape(-1, 8), axis=1, bitorder="little")


def _is_doubtful(suspects: Words) -> NDArray[np.bool_]:
    """Whether it is a read into registers. A transfer's data always arrives somewhere."""
    reads = np.isin(suspects[:, shadow.TROUBLE], (Trouble.RACING_READ, Trouble.EARLY_READ, Trouble.REFILL))
    return reads & (suspects[:, shadow.STAMP] & 1 == 0)


def _alterations(suspects: Words) -> NDArray[Any]:
    stamps = suspects[:, shadow.STAMP]
    serials, which = np.unique(stamps >> shadow.TIME_SHIFT, return_inverse=True)
    alterations = np.zeros(len(serials), ALTERATION_TYPE)
    alterations["serial"] = serials
    chosen = ((1 << suspects[:, shadow.WIDTH]) - 1) << (stamps >> shadow.OFFSET_SHIFT & 15)
    rows, lanes = _lane_flags(suspects[:, shadow.LANES]).nonzero()
    np.bitwise_or.at(alterations["bytes"], (which[rows], lanes), chosen[rows].astype(np.uint16))
    return alterations


class Conflicts:
    def __init__(self, dispatch: Dispatch, reruns: Reruns, checks: frozenset[str]) -> None:
        self._dispatch, self._reruns, self._checks = dispatch, reruns, checks

    def findings(self, suspects: Words) -> Iterator[Finding]:
        wanted = [trouble for trouble, wording in _WORDINGS.items() if wording.check in self._checks]
        suspects = suspects[np.isin(suspects[:, shadow.TROUBLE], wanted)]
        is_doubtful, is_unset = _is_doubtful(suspects), suspects[:, shadow.TROUBLE] == Trouble.UNSET_READ
        yield from (self._finding(cause) for cause in self._causes(suspects[~is_doubtful & ~is_unset]))
        fills = "registers shared" if "init" in self._checks else ""
        # Usually nothing matters, and one try shows that for all.
        if (fills or is_doubtful.any()) and self._reruns.effect_of(_alterations(suspects[is_doubtful]), fills):
            yield from self._confirmed(self._causes(suspects[is_doubtful]))
            if fills:
                yield from self._unset(suspects[is_unset])

    def _causes(self, suspects: Words) -> list[Words]:
        """The suspects, grouped by their trouble and their lines."""
        pairs = np.column_stack(
            [
                suspects[:, shadow.TROUBLE],
                suspects[:, [shadow.PLACE, shadow.SECOND + shadow.PLACE]] & shadow.INSTRUCTION_MASK,
            ]
        )
        distinct, which = np.unique(pairs, axis=0, return_inverse=True)
        executable, numbers = self._dispatch.executable, dict[Any, int]()
        keys = [
            (trouble, *(executable.code.locate(index)[0].chain for index in both))
            for trouble, *both in distinct.tolist()
        ]
        causes = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)[which.ravel()]
        return [suspects[causes == number] for number in numbers.values()]

    def _effect_of(self, causes: list[Words]) -> Effect | None:
        if not causes:
            return None
        first_read = int(causes[0][0, shadow.PLACE]) & shadow.INSTRUCTION_MASK
        return self._reruns.effect_of(_alterations(np.concatenate(causes)), after=first_read + 1)

    def _confirmed(self, causes: list[Words]) -> list[Finding]:
        if not (effect := self._effect_of(causes)):
            return []
        middle = len(causes) // 2
        if middle and (alone := self._confirmed(causes[:middle]) + self._confirmed(causes[middle:])):
            return alone
        # Each may hide the others, as one NaN in a sum does. Those stay without which nothing changes.
        for cause in list(causes):
            others = [other for other in causes if other is not cause]
            causes = others if self._effect_of(others) else causes
        return [self._finding(cause, effect) for cause in causes]

    def _unset(self, reads: Words) -> Iterator[Finding]:
        wording = _WORDINGS[Trouble.UNSET_READ]
        for fill, name in (("shared", "LDS"), ("registers", "register data")):
            if effect := self._reruns.effect_of(fills=fill):
                traced = self._confirmed(self._causes(reads)) if fill == "shared" else []
                message, site = wording.message.format(name), self._effect_site(effect)
                yield from traced or [Finding("init", self._dispatch.name, message, (site,), "", wording.advice)]

    def _effect_site(self, effect: Effect) -> Site:
        if effect.instruction is None:
            return Site(effect.action, ())
        return replace(site_of(self._dispatch.executable, effect.action, effect.instruction), lanes=effect.lanes)

    def _site(self, action: str, touches: Words) -> Site:
        """Of the first, with all the lanes that share its access."""
        times, (stamp, place, _) = touches[:, shadow.STAMP] >> shadow.TIME_SHIFT, touches[0].tolist()
        site = site_of(self._dispatch.executable, action, place & shadow.INSTRUCTION_MASK)
        lanes = np.flatnonzero(_lane_flags(touches[times == times[0], shadow.LANES]).any(0))
        return replace(
            site,
            program=self._dispatch.program_id(place >> shadow.GROUP_SHIFT),
            wave=stamp >> shadow.WAVE_SHIFT & shadow.WAVE_MASK,
            lanes=() if site.instruction.startswith(("s_", "tensor_")) else tuple(lanes.tolist()),
        )

    def _finding(self, suspects: Words, effect: Effect | None = None) -> Finding:
        first = suspects[0].tolist()
        wording, address = _WORDINGS[Trouble(first[shadow.TROUBLE])], first[shadow.ADDRESS]
        sites = [self._site(wording.action, suspects[:, shadow.FIRST : shadow.SECOND])]
        if wording.other_action:
            sites.append(self._site(wording.other_action, suspects[:, shadow.SECOND : shadow.TROUBLE]))
        elif effect:
            sites.append(self._effect_site(effect))
        place = f"LDS byte {address}" if first[shadow.IN_LDS] else element_at(self._dispatch.tensors, address)
        return Finding(
            wording.check,
            self._dispatch.name,
            wording.message.format("LDS" if first[shadow.IN_LDS] else "global memory"),
            tuple(sites),
            "" if wording.check == "sync" else place,
            wording.advice or (_WITHIN_A_PROGRAM if sites[0].program == sites[1].program else _BETWEEN_PROGRAMS),
            int(suspects[:, shadow.WEIGHT].sum()),
        )
