"""Writes the .jsonl files beside it: seeded inputs, with results from tests/support/matrix_model.py.

These are a model's outputs, not captures. Run `python -m tests.golden.make_dot_products`.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.support.matrix_model import DTYPES, code_of, dot_product, value_of

WMMA = [(f"v_wmma_{cd}_16x16x16_{half}", 16, half, half, cd) for half in ("f16", "bf16") for cd in ("f32", half)]
FORMS = {
    "gfx942": [
        ("v_mfma_f32_16x16x16_f16", 16, "f16", "f16", "f32"),
        ("v_mfma_f32_32x32x8_bf16", 8, "bf16", "bf16", "f32"),
        ("v_mfma_f32_16x16x8_xf32", 8, "tf32", "tf32", "f32"),
        ("v_mfma_f32_16x16x32_bf8_fp8", 32, "e5m2fnuz", "e4m3fnuz", "f32"),
    ],
    "gfx950": [
        ("v_mfma_f32_16x16x32_bf16", 32, "bf16", "bf16", "f32"),
        ("v_mfma_f32_32x32x16_fp8_bf8", 16, "e4m3fn", "e5m2", "f32"),
        ("v_mfma_f32_32x32x64_f8f6f4", 64, "e3m2", "e2m3", "f32"),
        ("v_mfma_scale_f32_32x32x64_f8f6f4", 64, "e5m2", "e2m1", "f32"),
        ("v_mfma_scale_f32_16x16x128_f8f6f4", 128, "e2m1", "e2m1", "f32"),
    ],
    "gfx1100": WMMA,
    "gfx1201": [*WMMA, ("v_wmma_f32_16x16x16_bf8_fp8", 16, "e5m2", "e4m3fn", "f32")],
}
KINDS = ("normal", "spread", "tiny", "any bits", "cancelling", "sparse")


def codes(rng, name, count, kind):
    info = ml_dtypes.finfo(DTYPES[name])
    if kind == "any bits":
        return rng.integers(0, 1 << info.bits, count).tolist()
    values = rng.standard_normal(count)
    if kind == "spread":
        values *= 2.0 ** rng.integers(max(info.minexp, -60), min(info.maxexp, 60), count)
    elif kind == "tiny":
        values *= 2.0 ** rng.choice([info.minexp, info.minexp // 2 - 4], count)
    elif kind == "sparse":
        values *= rng.random(count) < 0.2
    narrow = np.clip(values, -float(info.max), float(info.max)).astype(DTYPES[name])
    return narrow.view(f"u{narrow.itemsize}").tolist()


def make_row(rng, target, form, kind):
    instruction, k, a_type, b_type, cd_type = form
    a, b, (c,) = codes(rng, a_type, k, kind), codes(rng, b_type, k, kind), codes(rng, cd_type, 1, kind)
    if kind == "cancelling":
        total = sum(value_of(x, a_type) * value_of(y, b_type) for x, y in zip(a, b, strict=True))
        c = code_of(-total, cd_type)
    row = {"instruction": instruction, "a_type": a_type, "b_type": b_type, "cd_type": cd_type, "c": f"{c:x}"}
    vectors = {"a": a, "b": b}
    if "scale" in instruction:
        low, high = {"any bits": (0, 256), "tiny": (45, 70), "cancelling": (127, 128)}.get(kind, (118, 136))
        vectors |= {key: rng.integers(low, high, k // 32) for key in ("scale_a", "scale_b")}
    row |= {key: " ".join(f"{code:x}" for code in vector) for key, vector in vectors.items()}
    return row | {"d": f"{dot_product(target, row):x}", "d_fp16_ovfl": f"{dot_product(target, row, True):x}"}


def make_rows(target, seed, repeats):
    rng = np.random.default_rng(seed)
    return [make_row(rng, target, form, kind) for form in FORMS[target] for kind in KINDS * repeats]


if __name__ == "__main__":
    for name in FORMS:
        lines = [json.dumps(row) + "\n" for row in make_rows(name, seed=0, repeats=2)]
        Path(__file__).with_name(f"{name}_dot_products.jsonl").write_text("".join(lines))
