"""Every definition gives the same bits natively and on the stepper, for random operands, modifiers and MODE."""

import random
import re
import zlib
from dataclasses import replace

import numpy as np
import pytest

from emu.errors import UnsupportedError
from emu.isa.amdgcn.alu.dual_issue import HALVES
from emu.isa.amdgcn.decode import declared
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.assembly import Assembly
from emu.isa.amdgcn.reader import Context, Facts, Reader
from emu.isa.amdgcn.registers import EXEC, SCC, SGPR_COUNT, VCC
from emu.isa.amdgcn.registry import definitions_for
from emu.isa.common.words import word_count
from emu.isa.interface import Statement
from emu.targets import TARGETS
from tests.support.marks import slow
from tests.support.wave import Bench, narrow_compiler

# These need valid addresses, end the wave or only ever run on the stepper; other files run them on both executors.
ELSEWHERE = re.compile(
    r"(buffer|global|flat|scratch|cluster|tensor)_(load|store|atomic)|ds_atomic_async|v_trig_preop|v_dual|v_movrel"
    r"|s_(load|trap|sendmsg|(set|swap|add)_?pc|setreg|getreg|barrier_|round_mode)|v_permlane_(bcast|up|down|xor)"
)


def _cases():
    """Each meaning once, on the first target that has it; and a sample of the wave64 ones again on wave32."""
    first, again = {}, {}
    for target in ("gfx942", "gfx950", "gfx90a", "gfx1250", "gfx1201", "gfx1100"):
        # A meaning goes by its own name, where the target also has a borrowed one.
        for item in sorted(definitions_for(TARGETS[target]), key=lambda item: item.original is not None):
            if item.name in HALVES and item.original is None:
                first[item.name, target] = f"{item.name} {target}", replace(item, decode=HALVES[item.name])
            elif not ELSEWHERE.match(item.name):
                case = f"{item.name} {target}", item
                if first.setdefault(item.decode, case) is not case and TARGETS[target].wave_size == 32:
                    again.setdefault((item.decode, target if "dot" in item.name else ""), case)
    sample = [case for n, case in enumerate(again.values()) if n % 8 == 0 or "dot" in case[0]]
    return dict([*first.values(), *sample])


DEFINITIONS = _cases()

SELECTS = ["BYTE_0", "BYTE_1", "BYTE_3", "WORD_0", "WORD_1", "DWORD"]
BITS = ["[0,1,0,1]", "[1,0,1,0]", "[1,1,1,1]", "[0,0,0,0]"]
MODIFIERS = {
    **dict.fromkeys(["src0_sel", "src1_sel", "dst_sel"], SELECTS),
    **dict.fromkeys(["op_sel", "op_sel_hi", "neg_lo", "neg_hi", "neg"], BITS),
    "dst_unused": ["UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"],
    "quad_perm": ["[1,0,3,2]", "[3,3,0,1]"],
    "row_shr": ["1", "8"],
    "row_bcast": ["15", "31"],
    "row_mask": ["0xa"],
    "bank_mask": ["0x5"],
    "bound_ctrl": ["1"],
    "clamp": [""],
    "mul": ["2", "4"],
    "cbsz": ["1", "2", "4"],
    "bitop3": ["0x6c", "0xe8"],
    "blgp": ["1", "3", "6"],
    **dict.fromkeys(["offset", "offset0", "offset1"], ("0", "4")),
}
MODES = [0x3F0, 0x3C0, 0x000, 0x1A0, 0x8003F0, 0x3FC]


class InventingReader(Reader):
    """Makes up each operand and modifier as the definition asks for it."""

    def __init__(self, case, chance, rng):
        name, target = case.split()
        assembly = Assembly([Statement(name, "", ())], {"label": 1 << 35})
        super().__init__(
            Context(assembly, TARGETS[target], 256, Facts()), 0, Mode(rng.choice(MODES) if chance else MODES[0])
        )
        self.chance, self.rng, self.text = chance, rng, [name, self._mode]

    def offer(self, token):
        self._tokens[:] = [token]
        self.text.append(token)

    def register(self, bank, count):
        first = self.rng.randrange(0, 48, 2)
        return f"{bank}[{first}:{first + count - 1}]"

    def vectors(self, count=1):
        self.offer(self.register("v", count))
        return super().vectors(count)

    def scalars(self, count=1):
        self.offer(self.register("s", count))
        return super().scalars(count)

    def uniform(self, dtype=np.uint32):
        self.offer(self.rng.choice([self.register("s", word_count(dtype))] * 3 + ["-3", "0.5", "0x1234"]))
        return super().uniform(dtype)

    def source(self, dtype, count=None):
        token = self.register("v", count or word_count(dtype))
        if self.rng.random() < self.chance:
            scalar = self.register("s", count or word_count(dtype))
            token = self.rng.choice([scalar, "2.0", "-7", f"-{token}", f"|{token}|", f"sext({token})"])
        self.offer(token)
        return super().source(dtype, count)

    def peek(self):
        self._tokens[:] = ["7" if self.rng.random() < self.chance else "v0"]
        return super().peek()

    def constant(self):
        self.offer("4")
        return super().constant()

    def label(self):
        self.offer("label")
        return super().label()

    def has_modifiers(self):
        return True

    def _take_modifier(self, name):
        if name in MODIFIERS and self.rng.random() < self.chance:
            self.text.append(f"{name}:{(value := self.rng.choice(MODIFIERS[name]))}")
            return value
        return None


def invent(name, chance, rng):
    while True:
        read = InventingReader(name, chance, rng)
        try:
            action = DEFINITIONS[name].decode(read)
        except UnsupportedError:
            assert chance, "the plain form must decode"
            continue
        return declared(DEFINITIONS[name], read, action), read.text


EDGES = np.array(
    [
        *(0, 1, 2, 31, 32, 63, 0x7FFF, 0x8000, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0x80000001, 0xFFFFFFFF),
        *(0x007FFFFF, 0x00800000, 0x3F800000, 0xBF000000, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FA00001, 0xFFC00000),
        *(0x4F000000, 0xCF000000, 0x4F800000, 0x477FF000, 0x7C00FC00, 0x7D007E01, 0x03FF8001, 0x7BFF3C00),
        *(0x7FF00000, 0xFFF00000, 0x7FF40000, 0x000FFFFF, 0x3FF00000, 0x41E00000, 0x7FEFFFFF),
    ],
    np.uint32,
)


def random_words(generator, shape, style):
    def halves(values):
        return values.view(np.uint16).astype(np.uint32)[..., :: values.itemsize // 2]

    normal = generator.standard_normal((2, *shape)).astype(np.float32) * 4
    bf16 = normal.view(np.uint32) >> 16
    kinds = [
        generator.integers(0, 1 << 32, shape, np.uint32),
        generator.choice(EDGES, shape),
        normal[0].view(np.uint32),
        halves(normal[0].astype(np.float16)) | halves(normal[1].astype(np.float16)) << 16,
        bf16[0] | bf16[1] << 16,
        generator.integers(0, 1 << 32, shape, np.uint32) & 0xBF3FBF3F,  # finite in every narrow format
    ]
    return kinds[style] if style < len(kinds) else np.choose(generator.integers(0, 3, shape), kinds[:3])


def prepare(bench, name, seed):
    generator = np.random.default_rng(seed)
    bench.v[:80] = random_words(generator, (80, bench.size), seed % 8)
    if "wmma" in name and "gfx1100" in name:
        bench.v[:, 16:] = bench.v[:, :16]
    if re.match("v_smfmac|v_swmmac", name):
        # Any register may hold the indices, which must rise within each pair.
        pairs = generator.choice(np.uint32([4, 8, 9, 12, 13, 14]), (80, bench.size, 8))
        bench.v[:80] = (pairs << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1)
    bench.s[: VCC + 2] = random_words(generator, (SGPR_COUNT + 2,), seed % 8)
    bench.s[SCC] = seed & 1
    bench.lds.view(np.uint32)[:] = random_words(generator, (1024,), seed % 8)
    if name.startswith("ds_") and "permute" not in name:
        bench.v[0:80:2] &= 0x3F8
    if seed % 3 == 0 and not re.search("_tr_|permlane", name):
        bench.s[EXEC : EXEC + 2] = generator.integers(0, 1 << 32, 2)


def check(name, chance, compiler=None):
    seed = zlib.crc32(f"{name} {chance}".encode())
    instruction, text = invent(name, chance, random.Random(seed))
    for trial in range(8):
        native, stepper = (Bench(side, target=name.split()[1], compiler=compiler) for side in ("native", "stepper"))
        statuses = []
        for bench in (native, stepper):
            prepare(bench, name, seed + trial)
            statuses.append(bench.execute(instruction))
        assert statuses[0] == statuses[1], text
        assert not native.declined, text
        np.testing.assert_array_equal(native.v, stepper.v, str(text))
        np.testing.assert_array_equal(native.s, stepper.s, str(text))
        np.testing.assert_array_equal(native.lds, stepper.lds, str(text))


# Further types, conditions and shapes of instructions that have a quick case too.
FURTHER_FORMS = re.compile(
    r"\w+_(u16|i16|u64) |[vs]_cmpx?_(?!lt_|eq_|class_|nge_)"
    r"|v_(mfma|wmma)_\w*(bf8|_4x4x|_[24]b_|_32x32x)|v_cvt_scale\w*_(bf6|bf8|bf16)|v_smfmac|v_swmmac"
)


@pytest.mark.parametrize("name", [slow(name) if FURTHER_FORMS.match(name) else name for name in DEFINITIONS])
def test_plain_and_modified_forms(name):
    check(name, 0)
    check(name, 0.3)


@pytest.mark.parametrize(
    "name",
    [
        *sorted(DEFINITIONS)[::47],
        *(f"{name} gfx942" for name in ("v_exp_f32", "v_cvt_f16_f32", "v_fma_f16", "ds_bpermute_b32", "ds_read_b128")),
        *("v_mfma_f32_32x32x8_f16 gfx942", "v_mfma_scale_f32_16x16x128_f8f6f4 gfx950"),
        *("v_wmma_f32_16x16x16_f16 gfx1201", "v_wmma_f32_16x16x32_f16 gfx1250", "v_permlanex16_b32 gfx1250"),
    ],
)
def test_without_avx512(name):
    check(name, 0, narrow_compiler())
