"""Compares a launch of this run with the one that a golden recording has in its place."""

from dataclasses import replace

import numpy as np

from emu.golden.capture.launches import CapturedLaunch, Marks
from emu.golden.compare.comparison import Comparison, Result, Verdict, compare
from emu.golden.compare.lost_stores import has_failed, lost_stores, without_evidence
from emu.golden.compare.pairing import Pair, paired_storages, paired_views
from emu.golden.compare.rewritten import rewritten_on, stand_in_for
from emu.golden.compare.sides import side_of
from emu.native.lanes import bits

NAMES = ("this run", "the recording")


def against_stored(live: CapturedLaunch | None, stored: CapturedLaunch | None) -> Comparison:
    if not (live and stored):
        only = live or stored
        assert only
        return Comparison(only, Verdict.WRONG, remark=f"only {NAMES[0 if live else 1]} has this launch")
    pairs = paired_views(live, stored) if live.kernel.name == stored.kernel.name else None
    if pairs is None:
        return Comparison(
            live, Verdict.WRONG, remark=f"the recording has {stored.kernel.name} here, with other tensors"
        )
    rewritten = rewritten_on(stand_in_for(stored.kernel), stored) if stored.rewritten is None else stored.rewritten
    all_pairs = pairs + paired_storages(live, stored, pairs)
    due = _carried_over(rewritten or {}, all_pairs, live)
    comparison = _compare_values(live, stored, all_pairs, due, len(pairs))
    if has_failed(comparison) or (side := stand_in_for(live.kernel)) is None:
        return comparison
    if rewritten is None:
        return without_evidence(stored, live, side) or comparison
    return lost_stores(live, due, side, NAMES) or comparison


def _carried_over(marks: Marks, pairs: list[Pair], live: CapturedLaunch) -> Marks:
    """From the recording's storages to those of this run."""
    source = {address: marked.view(np.uint8) for address, marked in marks.items()}
    carried = {new.storage: np.zeros_like(live.before[new.storage]) for new, old in pairs if old.storage in marks}
    for new, old in pairs:
        if old.storage in marks:
            np.copyto(bits(new.of(carried)), bits(old.of(source)))
    return {address: marked.view(bool) for address, marked in carried.items()}


def _compare_values(
    live: CapturedLaunch, stored: CapturedLaunch, pairs: list[Pair], due: Marks, tensor_count: int
) -> Comparison:
    """The pairs behind the first `tensor_count` are whole storages."""
    expected, changed_inputs = {address: contents.copy() for address, contents in live.after.items()}, []
    for place, (new, old) in enumerate(pairs):
        before, after, old_before, old_after = (
            bits(view.of(memory)) for view, item in ((new, live), (old, stored)) for memory in (item.before, item.after)
        )
        # What neither run wrote may never have been set.
        is_written = (before != after) | (old_before != old_after)
        if new.storage in due:
            is_written |= bits(new.of({new.storage: due[new.storage].view(np.uint8)})) != 0
        np.copyto(bits(new.of(expected)), old_after, where=is_written)
        if place < tensor_count and ((before != old_before) & ~is_written).any():
            changed_inputs.append(new.name)
    own = Result(NAMES[0], live.after, side_of(live.kernel.origin))
    comparison = compare(live, own, Result(NAMES[1], expected, None))
    remark = f"{', '.join(changed_inputs)} already differed before the launch" if changed_inputs else ""
    return replace(comparison, remark=remark)
