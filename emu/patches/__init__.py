"""Changes to torch, Triton and Python itself.

`table` lists every change, with its reason and the releases that it was tried on. `Patches` makes the changes and
undoes them, and refuses one that is not in the table.
"""

from emu.patches.undoable import Patches

__all__ = ["Patches"]
