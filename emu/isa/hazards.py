"""How an instruction set reports two instructions that follow each other too closely."""

from enum import IntEnum, auto
from typing import NamedTuple


class Standing(IntEnum):
    """How sure it is that the hardware needs a delay."""

    NEEDLESS = auto()  # the compiler adds it, though the vendor's manual or code does without
    DOUBTED = auto()  # the sources disagree, or say too little
    REQUIRED = auto()


class Hazard(NamedTuple):
    first: int  # a statement
    second: int
    register: str  # empty if the two need not share one
    missing: int  # of the delay, in its own unit
    message: str
    advice: str
    blames_first: bool = False  # the mend belongs at the first statement, and not at the second
    standing: Standing = Standing.REQUIRED
    doubt: str = ""  # why it is only doubted
