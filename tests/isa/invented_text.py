"""Makes up the text of statements, for any instruction, from what its definition asks the reader for."""

import contextlib
import random
import re

import numpy as np

import emu.isa.amdgcn.instructions  # noqa: F401  (fills the registry)
from emu.errors import UnsupportedError
from emu.isa.amdgcn.alu.dual_issue import HALVES
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, Assembly
from emu.isa.amdgcn.reader import Context, Facts, Reader
from emu.isa.amdgcn.registry import find_definition
from emu.isa.common.words import word_count
from emu.isa.interface import Statement

# A modifier that is not listed is tried alone, with a 1 and with a 2.
_VALUES = {
    **dict.fromkeys(["src0_sel", "src1_sel", "dst_sel"], ("BYTE_1", "WORD_1")),
    **dict.fromkeys(["op_sel", "op_sel_hi", "neg_lo", "neg_hi", "neg"], ("[0,1,0,1]", "[1,0,1,0]")),
    **dict.fromkeys(["matrix_a_fmt", "matrix_b_fmt"], ("MATRIX_FMT_BF8", "MATRIX_FMT_FP4")),
    **dict.fromkeys(["matrix_a_scale", "matrix_b_scale"], ("MATRIX_SCALE_ROW1",)),
    **dict.fromkeys(["matrix_a_scale_fmt", "matrix_b_scale_fmt"], ("MATRIX_SCALE_FMT_E5M3", "MATRIX_SCALE_FMT_E4M3")),
    "dst_unused": ("UNUSED_PAD", "UNUSED_SEXT"),
    "quad_perm": ("[1,0,3,2]", "[3,3,0,1]"),
    "dpp8": ("[7,6,5,4,3,2,1,0]", "[0,0,1,1,2,2,3,3]"),
}
_OFFSETS = ("offset", "offset0", "offset1", "bitop3")
# For definitions that take tokens by a pattern.
_LOOSE_TOKENS = (
    *("sc0", "sc1", "nt", "glc", "slc", "dlc", "nv", "th:TH_LOAD_NT", "th:TH_ATOMIC_RETURN"),
    *("scope:SCOPE_CU", "scope:SCOPE_SE", "scope:SCOPE_DEV", "vmcnt(0)", "vmcnt(3)", "lgkmcnt(0)", "lgkmcnt(2)"),
    *("bound_ctrl:1", "fi:1", "matrix_a_reuse", "op_sel_hi:[0,1]", "sendmsg(MSG_RTN_GET_REALTIME)", "1", "0x42"),
)
_MESSAGES = ("sendmsg(MSG_INTERRUPT)", "sendmsg(MSG_DEALLOC_VGPRS)")
_REGISTER_FIELDS = ("hwreg(HW_REG_MODE)", "hwreg(HW_REG_MODE, 0, 4)", "hwreg(HW_REG_MODE, 4, 4)", "hwreg(HW_REG_HW_ID)")


class _WritingReader(Reader):
    def __init__(self, name, target, shape, numbers, modifiers):
        assembly = Assembly([Statement(name, "", ())] * 4, {"label": CODE_ADDRESS})
        super().__init__(Context(assembly, target, 256, Facts(False, copy_queue=300, tensor_queue=400)), 0, Mode())
        self.shapes, self.values = random.Random(shape), random.Random(numbers)
        self.is_plain, self.has_plain_numbers = shape == 0, numbers == 0
        self.modifiers, self.operands, self.offsets, self.asked = modifiers, [], [], []
        self.peeked = ""

    def shape(self, usual, *others):
        return usual if self.is_plain or self.shapes.random() < 0.5 else self.shapes.choice(others)

    def register(self, file, count):
        if self.has_plain_numbers:
            first = (32 if file == "v" else 16) * len(self.operands)
        else:
            first = self.values.randrange(0, 64, 1 if count == 1 else 4)
        return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"

    def vector_register(self, count):
        half = self.shape("", "", ".l", ".h") if count == 1 and "16" in self.statement.mnemonic else ""
        return self.register("v", count) + half

    def scalar_or_constant(self, count):
        register = self.register("s", count)
        return register if self.has_plain_numbers else self.values.choice([register, "null", "-3", "0", "0.5", "0x123"])

    def offer(self, token, may_be_constant=False):
        if may_be_constant and re.match(r"-?\d", self.peeked):
            token = self.peeked
        self._tokens, self.peeked = [token], ""
        self.operands.append(token)

    def peek(self):
        self.peeked = self.shape("v[0:1]", "v0", "7", "0", "-1", "-3")
        self._tokens = [self.peeked]
        operand, self._tokens = super().peek(), []
        return operand

    def token(self):
        if not self._tokens:
            choices = _MESSAGES if "sendmsg" in self.statement.mnemonic else _REGISTER_FIELDS
            self.offer(self.shape(choices[0], *choices), may_be_constant=True)
        return super().token()

    def rest(self):
        return self.ignore(r"\d\w*")

    def vectors(self, count=1):
        self.offer(self.vector_register(count))
        return super().vectors(count)

    def scalars(self, count=1):
        register = self.register("s", count)
        self.offer(self.shape(register, register, "null"))
        return super().scalars(count)

    def uniform(self, dtype=np.uint32):
        self.offer(self.scalar_or_constant(word_count(dtype)), may_be_constant=True)
        return super().uniform(dtype)

    def source(self, dtype, count=None):
        words = count or word_count(dtype)
        register = self.vector_register(words)
        uniforms = [self.scalar_or_constant(words)] * 3 if words <= 2 else []
        self.offer(self.shape(register, f"-{register}", f"|{register}|", f"sext({register})", *uniforms), True)
        return super().source(dtype, count)

    def constant(self):
        self.offer(self.values.choice(["0", "8"]))
        return super().constant()

    def label(self):
        self.offer("label")
        return super().label()

    def off(self):
        is_off = self.shape(not self.statement.mnemonic.startswith("flat_"), False)
        self.operands += ["off"] if is_off else []
        return is_off

    def has_modifiers(self):
        return True

    def _take_modifier(self, name):
        if name in _OFFSETS:
            self.offsets += [] if self.has_plain_numbers else [f"{name}:{self.values.choice([0, 4, 8, 60])}"]
            return None
        self.asked += [f"{name}:{value}".rstrip(":") for value in _VALUES.get(name, ("", "1", "2"))]
        return next((token.partition(":")[2] for token in self.modifiers if token.partition(":")[0] == name), None)

    def ignore(self, pattern):
        self.asked += [token for token in _LOOSE_TOKENS if re.fullmatch(pattern, token)]
        return [token for token in self.modifiers if re.fullmatch(pattern, token)]


def invent_text(name, target, shape=0, numbers=0, modifiers=()):
    """A statement, which may be wrong, and the modifiers that its definition looked for.

    The seed `shape` picks the kinds of operands, and `numbers` the registers, literals and offsets. 0 is the plainest.
    """
    read = _WritingReader(name, target, shape, numbers, modifiers)
    with contextlib.suppress(UnsupportedError):
        HALVES.get(name, find_definition(name, target).decode)(read)
    # A dual instruction leaves out the condition of a choice, and the third input of a bit operation.
    operands = read.operands[:3] if name in ("v_dual_cndmask_b32", "v_dual_bitop2_b32") else read.operands
    text = " ".join([name, ", ".join(operands), *read.offsets, *modifiers]).strip()
    if name in HALVES:
        text = f"v_dual_mov_b32 v1, v2 :: {text}" if shape % 2 == 0 else f"{text} :: v_dual_mov_b32 v1, v2"
    return text, list(dict.fromkeys(read.asked))
