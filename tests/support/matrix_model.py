"""A second, slow statement of the accumulation rules: one output at a time, in exact fractions.

It shares no code with the emulator. Where the published captures are present, a test holds it to them.
"""

import math
from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
from gfloat import formats

DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    **{name: getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")},
    **{name: getattr(ml_dtypes, f"float6_{name}fn") for name in ("e2m3", "e3m2")},
    "e2m1": ml_dtypes.float4_e2m1fn,
}
NOTHING = -10_000  # the maximum of no exponents
INVALID = {"f32": 0xFFC00000, "f16": 0xFE00, "bf16": 0xFFC0}
FROM_INPUT = {"f32": 0xFFC00A3D, "f16": 0xFE3D, "bf16": 0xFFFD}
QUIET = {"f32": 1 << 22, "f16": 1 << 9, "bf16": 1 << 6}


def from_codes(codes, name):
    return np.asarray(codes, f"u{np.dtype(DTYPES[name]).itemsize}").view(DTYPES[name])


def value_of(code, name):
    with np.errstate(invalid="ignore"):
        return float(from_codes(code & ~0x1FFF if name == "tf32" else code, name).astype(np.float32))


def code_of(value, name):
    """Exact values only; bf16 is cut from float32."""
    if name == "f16":
        return int(np.float16(value).view(np.uint16))
    return int(np.float32(value).view(np.uint32)) >> (16 if name == "bf16" else 0)


def lowest(name):
    return int(ml_dtypes.finfo(DTYPES[name]).minexp)


def lead(x):
    return math.frexp(x)[1] - 1 if x else NOTHING


def nominal(x, name):
    return max(lead(x), lowest(name))


def two(exponent):
    return Fraction(2) ** exponent


def floor(x, grid):
    return math.floor(Fraction(x) / two(grid)) * two(grid) if x else 0


def chop(x, grid):
    return math.trunc(Fraction(x) / two(grid)) * two(grid) if x else 0


def nearest(x, name, saturate=False):
    info = formats.format_info_binary16 if name == "f16" else formats.format_info_binary32
    return gfloat.round_float(info, float(x), sat=saturate) + 0.0


def products(a, b, row):
    """Each non-zero product's value and nominal exponent."""
    return [(x * y, nominal(x, row["a_type"]) + nominal(y, row["b_type"])) for x, y in zip(a, b, strict=True) if x * y]


def aligned(terms, kept, cut):
    top = max((exponent for _, exponent in terms), default=NOTHING)
    return sum(cut(value, top - kept) for value, _ in terms), top


def cdna_step(target, row, a, b, code, scales, overflow):
    c = value_of(code, "f32")
    huge = [x * y * math.inf for x, y in zip(a, b, strict=True) if not abs(x * y) < 2**128]
    special = sum(huge, math.nan if 255 in scales else 0 if math.isfinite(c) else c)
    if special:
        result = special
    else:
        is_narrow = np.dtype(DTYPES[row["a_type"]]).itemsize == 1
        if not is_narrow:
            parts = [aligned(products(a, b, row), 24, chop)]
        elif target == "gfx942":
            parts = [aligned(products(a[odd::2], b[odd::2], row), 24, chop) for odd in (0, 1)]
        else:
            parts = [aligned(products(a[k : k + 8], b[k : k + 8], row), 13, chop) for k in range(0, len(a), 8)]
        total, top = 0, NOTHING
        for part, exponent in parts:
            top = max(top, exponent)
            total = floor(total, top - 24) + floor(part, top - 24)
        shift = sum(scale - 127 for scale in scales)
        total, top = total * two(shift), max(top + shift, nominal(c, "f32"))
        if is_narrow and nominal(c, "f32") < top - 25:
            c = 0
        total = floor(total, top - 32) + floor(c, top - 24)
        result = nearest(floor(total, max(lead(total), -126) - 31), "f32")
    if overflow:
        result = 0.0 if math.isnan(result) else float(np.clip(result, *np.array([-1, 1]) * float(np.finfo("f4").max)))
    return INVALID["f32"] if math.isnan(result) else code_of(result, "f32")


def rdna_special(row, a, b, code):
    name = row["cd_type"]
    c = value_of(code, name)
    invalid = FROM_INPUT[name] if np.dtype(DTYPES[row["a_type"]]).itemsize == 1 else INVALID[name]
    infinite = sum(x * y for x, y in zip(a, b, strict=True) if not math.isfinite(x * y))
    if any(map(math.isnan, a + b)):
        return FROM_INPUT[name]
    if math.isnan(infinite):
        return invalid
    if math.isnan(c):
        return code | QUIET[name]
    if infinite or math.isinf(c):
        return invalid if math.isnan(infinite + c) else code_of(infinite + c, name)
    return None


def flushed(x):
    return math.copysign(0, x) if abs(x) < 2.0**-126 else x


def rdna3_step(target, row, a, b, code, scales, overflow):
    name = row["cd_type"]
    a, b, c = list(map(flushed, a)), list(map(flushed, b)), flushed(value_of(code, name))
    if (special := rdna_special(row, a, b, code)) is not None:
        return special
    terms = [c, a[0] * b[0], a[1] * b[1]]
    if not any(terms):
        return 0
    grid = max([exponent - 24 for _, exponent in products(a, b, row)] + [lead(term) - 26 for term in terms])
    grid = max(grid, -40) if name == "f16" else grid
    total = 0
    for term in terms:
        units = math.floor(abs(Fraction(term)) / two(grid))
        total += units if math.copysign(1, term) == math.copysign(1, c) else -units - 1
    total *= int(math.copysign(1, c))
    if name == "f16":
        return code_of(nearest(total * two(grid), name, overflow), name)
    rounded = Fraction(nearest(total, "f32")) * two(grid)
    return code_of(0.0 if abs(rounded) < two(-126) else nearest(rounded, "f32"), name)


def rdna4_step(target, row, a, b, code, scales, overflow):
    if (special := rdna_special(row, a, b, code)) is not None:
        return special
    name, half = row["cd_type"], len(a) // 2
    c = value_of(code, name)
    groups = [aligned(products(a[k : k + half], b[k : k + half], row), 24, floor) for k in (0, half)]
    grid = max(max(top for _, top in groups) - 24, nominal(c, name) - 26)
    if abs(c) < two(grid) and grid > lowest(name):
        c = 0
    total = floor(c, grid) + sum(floor(part, grid) for part, _ in groups)
    return code_of(nearest(total, name, overflow and name == "f16"), name)


def dot_product(target, row, overflow=False):
    """The code of d for a row in the format of the captures."""
    a, b = ([value_of(int(code, 16), row[f"{side}_type"]) for code in row[side].split()] for side in "ab")
    widest = max(ml_dtypes.finfo(DTYPES[row[f"{side}_type"]]).bits for side in "ab")
    step, depth = {
        "gfx1100": (rdna3_step, 2),
        "gfx1201": (rdna4_step, 64 // widest),
    }.get(target, (cdna_step, 32 if widest < 8 else 128 // widest))
    code = int(row["c"], 16)
    for k in range(0, len(a), depth):
        scales = [int(row[key].split()[k // 32], 16) for key in ("scale_a", "scale_b") if key in row]
        code = step(target, row, a[k : k + depth], b[k : k + depth], code, scales, overflow)
    return code
