"""Finds the programs in which a masked-off lane might be used. Most only reach stores that mask them off again."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from emu.machine.dispatch import Schedule
from emu.tl_interpreter.batches.groups import rows_of
from emu.tl_interpreter.batches.language import BatchLanguage
from emu.tl_interpreter.batches.tiles import ELEMENTWISE
from emu.tl_interpreter.call import Call
from emu.tl_interpreter.screens.deferring import Deferred, DeferringBuilder, deferred_among
from emu.tl_interpreter.screens.screen import Screen, Screening

_MOST_MASKS = 8  # that one value keeps track of
_LANE_BY_LANE = ELEMENTWISE | {"create_extern_elementwise"}
_WITHOUT_EFFECT = {"hint", "create_assume", "create_assert", "create_print"}
_PLACE_OF_MASK = {"create_masked_store": 2, "create_atomic_rmw": 3}


def _masks_of(*arguments: Any) -> frozenset[Deferred]:
    return frozenset().union(*(operand.masks for operand in deferred_among(arguments)))


def _not_kept_out(masks: frozenset[Deferred], condition: Any, outcome: bool) -> frozenset[Deferred]:
    """Those that are false in some lane where the condition has that outcome."""
    masks = masks - {condition} if outcome and isinstance(condition, Deferred) else masks
    if not masks or not isinstance(condition, Deferred) or condition.needs_load or condition.masks:
        return masks
    return frozenset(mask for mask in masks if ((condition.data == outcome) & ~mask.data).any())


class _FollowingBuilder(DeferringBuilder):
    def __init__(self, plain: BatchLanguage) -> None:
        super().__init__(plain)
        self.suspects: set[int] = set()

    def _suspect(self, masks: Iterable[Deferred]) -> None:
        for mask in masks:
            rows, indices = rows_of(mask), self._plain.indices
            has_gaps = ~rows.all(tuple(range(1, rows.ndim)))
            self.suspects.update(indices[np.broadcast_to(has_gaps, len(indices))].tolist())

    def _follow(self, name: str, result: Deferred, arguments: tuple[Any, ...], operands: list[Deferred]) -> None:
        if name not in _WITHOUT_EFFECT and any(operand.masks for operand in operands):
            masks = self._passed_on(name, arguments)
            if name in _LANE_BY_LANE and len(masks) <= _MOST_MASKS:
                result.masks = masks
            else:
                self._suspect(masks)
        if name == "create_masked_load" and arguments[2] is None and not (mask := arguments[1]).data.all():
            result.masks = frozenset({mask if isinstance(mask, Deferred) else Deferred(lambda: mask)})

    def _passed_on(self, name: str, arguments: tuple[Any, ...]) -> frozenset[Deferred]:
        if name == "create_select":
            condition, chosen, other = arguments
            sides = _not_kept_out(_masks_of(chosen), condition, True), _not_kept_out(_masks_of(other), condition, False)
            return _masks_of(condition).union(*sides)
        if name in _PLACE_OF_MASK:
            return _not_kept_out(_masks_of(*arguments), arguments[_PLACE_OF_MASK[name]], True)
        return _masks_of(*arguments)

    def decides(self, handle: Any) -> None:
        self._suspect(_masks_of(handle))


class LaneScreen(Screen[frozenset[int]]):
    """Its verdict is the programs that need the check, among those that `programs` gives."""

    def __init__(self, programs: Callable[[Call], Iterable[int]]) -> None:
        super().__init__()
        self._programs = programs

    def _judge(self, call: Call, schedule: Schedule) -> tuple[Screening, frozenset[int] | None]:
        screening: Any = Screening(call, schedule, _FollowingBuilder)
        return screening, frozenset(screening.builder.suspects) if screening.passes(self._programs(call)) else None
