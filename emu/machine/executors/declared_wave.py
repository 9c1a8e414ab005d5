"""Holds an instruction to what it declares, so that no access can escape the observers."""

from emu.errors import UnsupportedError
from emu.isa.interface import Declaration, Space, Sync, Wave
from emu.native.lanes import Lanes


class DeclaredWave(Wave):
    def __init__(self, size: int, declaration: Declaration) -> None:
        self.size, self._declaration = size, declaration

    def _require_declared(self, space: Space) -> None:
        if not self._declaration.may_use(space):
            raise UnsupportedError(
                f"{self._declaration.name} uses {space.value}, which its definition does not declare"
            )

    def announce(self, sync: Sync, barrier: Lanes = 0) -> None:
        if not self._declaration.is_observed:
            raise UnsupportedError(f"{self._declaration.name} orders accesses, which its definition does not declare")
