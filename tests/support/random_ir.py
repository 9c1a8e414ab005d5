"""Random chains of AMD's intrinsics as LLVM IR, so that LLVM shows which delays it puts between them."""

import random
import re

from triton.backends.amd.compiler import HIPBackend
from triton.backends.compiler import GPUTarget

from emu.targets import find_target

BITS = {"i8": 8, "i16": 16, "half": 16, "bfloat": 16, "i32": 32, "float": 32, "i64": 64, "double": 64}
ZEROS = "i32 0, i32 0, i32 0"


def vec(count, element):
    return f"<{count} x {element}>"


def call(result, name, *operands):
    """An operation is its result's type, and text in which each {type} stands for a value."""
    listed = ", ".join(item if re.search(r" (\d+|true|false)$", item) else f"{item} {{{item}}}" for item in operands)
    return result, f"call {result} @llvm.amdgcn.{name}({listed})"


def mfma(name, factor, words):
    element = {"f32": "float", "i32": "i32", "f64": "double"}[name[:3]]
    result = vec(words, element) if words > 1 else element
    return call(result, f"mfma.{name}", factor, factor, result, ZEROS)


def smfmac(name, a, b, words):
    return call(vec(words, "float"), f"smfmac.f32.{name}", a, b, vec(words, "float"), "i32", "i32 0, i32 0")


def mixed_mfma(shape, words, fmt):
    factor, result = vec(4 if fmt == 4 else 8, "i32"), vec(words, "float")
    formats = f"i32 {fmt}, i32 {fmt}, i32 0"
    return call(result, f"mfma.scale.f32.{shape}.f8f6f4", factor, factor, result, formats, "i32", "i32 0", "i32")


H2, H4, H8, H16 = (vec(count, "half") for count in (2, 4, 8, 16))
F8, I8, I16 = vec(8, "float"), vec(8, "i32"), vec(16, "i32")
COMMON = [
    ("float", "fadd float {float}, {float}"),
    ("i32", "xor i32 {i32}, {i32}"),
    ("i64", "add i64 {i64}, {i64}"),
    ("float", "fdiv float {float}, {float}"),
    (H2, f"fmul {H2} {{{H2}}}, {{{H2}}}"),
    ("double", "call double @llvm.fma.f64(double {double}, double {double}, double {double})"),
    call("float", "exp2", "float"),
    call("float", "rcp", "float"),
    call("i32", "readfirstlane", "i32"),
    call("i32", "readlane", "i32", "i32"),
    call("i32", "writelane", "i32", "i32", "i32"),
    call("i32", "update.dpp", "i32", "i32", "i32 273, i32 15, i32 15, i1 false"),
    call("i32", "ds.bpermute", "i32", "i32"),
]
DOTS = [call("float", "fdot2", H2, H2, "float", "i1 false"), call("i32", "udot4", "i32", "i32", "i32", "i1 false")]
CDNA2 = [
    *DOTS,
    mfma("f32.4x4x1f32", "float", 4),
    mfma("f32.16x16x4f32", "float", 4),
    mfma("f32.32x32x2f32", "float", 16),
    mfma("f32.4x4x4f16", H4, 4),
    mfma("f32.16x16x4f16", H4, 16),
    mfma("f32.16x16x16f16", H4, 4),
    mfma("f32.32x32x8f16", H4, 16),
    mfma("f32.32x32x4f16", H4, 32),
    mfma("f64.4x4x4f64", "double", 1),
    mfma("f64.16x16x4f64", "double", 4),
]
CDNA3 = [
    *CDNA2,
    mfma("i32.16x16x32.i8", "i64", 4),
    mfma("f32.32x32x16.fp8.fp8", "i64", 16),
    call("i32", "cvt.pk.fp8.f32", "float", "float", "i32", "i1 true"),
    call("i32", "cvt.pk.fp8.f32", "float", "float", "i32", "i1 false"),
    call("i32", "cvt.sr.fp8.f32", "float", "i32", "i32", "i32 1"),
]
SPARSE = [smfmac("16x16x32.f16", H4, H8, 4), smfmac("32x32x16.f16", H4, H8, 16)]
RDNA = [*DOTS, call("i32", "permlanex16", "i32", "i32", "i32 1, i32 2, i1 false, i1 false")]
NO_REUSE = "i1 false, i1 false"
OPERATIONS = {
    "gfx90a": CDNA2,
    "gfx942": [*CDNA3, mfma("f32.16x16x8.xf32", vec(2, "float"), 4), mfma("f32.32x32x4.xf32", vec(2, "float"), 16)],
    "gfx950": [
        *CDNA3,
        mfma("f32.16x16x32.f16", H8, 4),
        mfma("f32.32x32x16.f16", H8, 16),
        *(mixed_mfma(shape, words, fmt) for shape, words in (("16x16x128", 4), ("32x32x64", 16)) for fmt in (0, 4)),
        call("i32", "cvt.scalef32.pk.fp4.f32", "i32", "float", "float", "float", "i32 0"),
    ],
    "gfx1100": [*RDNA, call(F8, "wmma.f32.16x16x16.f16", H16, H16, F8)],
    "gfx1201": [*RDNA, call(F8, "wmma.f32.16x16x16.f16", H8, H8, F8)],
    "gfx1250": [
        call(F8, "wmma.f32.16x16x32.f16", H16, H16, "i16 0", F8, NO_REUSE),
        call(F8, "wmma.f32.16x16x4.f32", vec(2, "float"), vec(2, "float"), "i16 0", F8, NO_REUSE),
        call(F8, "wmma.f32.16x16x64.fp8.fp8", I8, I8, "i16 0", F8, NO_REUSE),
        call(F8, "wmma.f32.16x16x128.fp8.bf8", I16, I16, "i16 0", F8, NO_REUSE),
        call(I8, "wmma.i32.16x16x64.iu8", "i1 true", I8, "i1 true", I8, I8, NO_REUSE, "i1 false"),
        call(F8, "wmma.f32.16x16x128.f8f6f4", "i32 0", I16, "i32 0", I16, "i16 0", F8),
        call(F8, "wmma.f32.16x16x128.f8f6f4", "i32 2", vec(12, "i32"), "i32 4", I8, "i16 0", F8),
        call(F8, "wmma.f32.16x16x128.f8f6f4", "i32 4", I8, "i32 4", I8, "i16 0", F8),
        call(vec(16, "float"), "wmma.f32.32x16x128.f4", I16, I8, "i16 0", vec(16, "float")),
    ],
}


def words_in(kind):
    count, element = re.fullmatch(r"<?(?:(\d+) x )?(\w+)>?", kind).groups()
    return int(count or 1) * BITS[element] // 32


class Program:
    def __init__(self, seed):
        self.random, self.lines, self.values = random.Random(seed), [], []

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def keep(self, kind, name):
        words = words_in(kind)
        self.values.append((words, self.emit(f"bitcast {kind} {name} to {vec(words, 'i32')}")))

    def value(self, kind):
        """A part of a recent result, or a fresh load."""
        words = words_in(kind)
        wide = [value for value in self.values[-3:] if value[0] >= words]
        if not wide or self.random.random() < 0.15:
            return self.emit(f"load volatile {kind}, ptr addrspace(1) %own")
        size, name = self.random.choice(wide)
        first = self.random.randrange(size // words) * words
        picks = ", ".join(f"i32 {first + offset}" for offset in range(words))
        part = self.emit(
            f"shufflevector {vec(size, 'i32')} {name}, {vec(size, 'i32')} poison, {vec(words, 'i32')} <{picks}>"
        )
        return self.emit(f"bitcast {vec(words, 'i32')} {part} to {kind}")

    def store(self, words, name):
        self.lines.append(f"store {vec(words, 'i32')} {name}, ptr addrspace(1) {self.emit(self.place())}")

    def apply(self, kind, text):
        self.keep(kind, self.emit(re.sub(r"\{(.*?)\}", lambda match: self.value(match[1]), text)))

    def maybe_store(self):
        """Behind a branch, which all lanes or only some may take."""
        label, tested = f"b{len(self.lines)}", self.random.choice(["%lane", "%count"])
        is_taken = self.emit(f"icmp ugt i32 {tested}, {len(self.lines)}")
        self.lines += [f"br i1 {is_taken}, label %{label}, label %{label}.end", f"{label}:"]
        self.store(*self.random.choice(self.values[-3:]))
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def place(self):
        return f"getelementptr i8, ptr addrspace(1) %own, i32 {128 * len(self.lines) % 2048}"


def compiled_chain(target, seed, length=12, operations=None):
    program = Program(seed)
    for _ in range(length):
        program.apply(*program.random.choice(program.random.choice([COMMON, operations or OPERATIONS[target]])))
        if (chance := program.random.random()) < 0.2:
            program.store(*program.values[-1])
        elif chance < 0.35:
            program.maybe_store()
    for value in program.values[-3:]:
        program.store(*value)
    body = "\n".join(program.lines)
    text = f"""
        target triple = "amdgcn-amd-amdhsa"
        define amdgpu_kernel void @chain(ptr addrspace(1) %base, i32 %count) "amdgpu-flat-work-group-size"="1,64" {{
        %lane = call i32 @llvm.amdgcn.workitem.id.x()
        %own = getelementptr [2048 x i8], ptr addrspace(1) %base, i32 %lane
        br label %loop
        loop:
        %round = phi i32 [0, %0], [%next, %latch]
        {body}
        br label %latch
        latch:
        %next = add i32 %round, 1
        %again = icmp ult i32 %next, %count
        br i1 %again, label %loop, label %end
        end:
        ret void
        }}"""
    backend = HIPBackend(GPUTarget("hip", target, find_target(target).wave_size))
    return backend.make_amdgcn(text, {}, backend.parse_options({"enable_fp_fusion": False}))
