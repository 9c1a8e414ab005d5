"""Runs a launch in batches for as long as that is sure to give the same results."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.batches.builder import BatchBuilder
from emu.tl_interpreter.batches.groups import LARGEST_BATCH, Backlog, TooMany, run_in_groups
from emu.tl_interpreter.batches.language import BatchLanguage
from emu.tl_interpreter.batches.writes import ReadUnnoticed
from emu.tl_interpreter.call import Call, Kernel
from emu.tl_interpreter.program import Program

SMALLEST_BATCH = 3  # fewer programs do not repay it


class Batches:
    def __init__(self, call: Call, program: Program) -> None:
        self._program, self._builder = program, call.builder(BatchBuilder, program)
        self._language = BatchLanguage(self._builder, call.backend.get_module_map())
        self._kernel = Kernel(call, self._language)
        program.patches.callback(self._builder.writes.forget)

    def run(self, order: Iterable[int], on_done: Callable[[int], None]) -> Iterator[int]:
        """Returns the programs that are left to run one at a time. `on_done` hears how many each batch had."""
        backlog = Backlog(order, LARGEST_BATCH)
        while len(batch := backlog.batch()) >= SMALLEST_BATCH:
            try:
                groups = self._run_batch(np.array(batch))
            except ReadUnnoticed:
                continue
            except TooMany as excess:
                backlog.size = excess.most
                continue
            except Exception:
                # If it is a fault, the first program to have it reports it.
                break
            backlog.remove(len(batch))
            on_done(len(batch))
            if groups > len(batch) // 2:
                break
        return iter(backlog)

    def _run_batch(self, batch: Array) -> int:
        program, notes = self._program, Counter(self._program.notes)
        self._builder.writes.begin(len(batch))
        earlier = program.notes
        try:
            groups = run_in_groups(len(batch), partial(self._run_group, batch, notes))
            self._builder.writes.commit(program)
            earlier = notes
        finally:
            program.notes = earlier
        return groups

    def _run_group(self, batch: Array, notes: Counter[tuple[object, ...]], ranks: Array) -> None:
        builder, kept = self._builder, len(self._builder.writes)
        builder.begin(batch[ranks], ranks)
        self._language.begin()
        self._program.notes = Counter()
        try:
            self._kernel.run()
        except BaseException:
            builder.writes.truncate(kept)
            raise
        notes.update({key: count * len(ranks) for key, count in self._program.notes.items()})
