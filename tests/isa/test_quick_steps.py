"""A rule's quick step gives the bits of its general one, which test_mma.py holds to the hardware."""

import numpy as np
import pytest

from emu.fp_formats import FORMATS
from emu.isa.matrix import cdna
from emu.isa.matrix.rule import ScaledFactor, factor

COUNT = 1_000_000


def sparse_bits(generator, width):
    """With long runs of zeros or ones, so that ties and their neighbours are common."""
    noise, run = generator.integers(0, 1 << width, COUNT), 1 << generator.integers(0, width, (2, COUNT))
    middle = (run.max(0) - 1) & ~(run.min(0) // 64 - 1 + (run.min(0) < 64))
    return np.choose(generator.integers(0, 3, COUNT), [noise, noise & ~middle, noise | middle])


@pytest.mark.parametrize("drops_far_c", [False, True])
def test_the_merge(drops_far_c):
    generator = np.random.default_rng(0)
    exponent, signs = generator.integers(-100, 123, COUNT), generator.choice([-1, 1], (2, COUNT))
    gap = np.where(generator.random(COUNT) < 0.5, generator.integers(4, 11, COUNT), generator.integers(-40, 45, COUNT))
    codes = (signs[0] < 0) << 31 | np.clip(exponent + gap + 127, 0, 254) << 23 | sparse_bits(generator, 23)
    units = signs[1] * (sparse_bits(generator, 30) >> generator.choice([0, 0, 1, 5, 20, 30], COUNT))
    units = np.clip(units, -cdna.QUICK_UNITS, cdna.QUICK_UNITS)
    products = cdna.Sum(units.astype(np.int32), np.where(units == 0, -8192, exponent).astype(np.int32))
    with np.errstate(all="ignore"):
        c = codes.astype(np.uint32).view(np.float32)
        quick, general = (merge(products, c, drops_far_c).view(np.uint32) for merge in (cdna._quick_merge, cdna.merge))
    np.testing.assert_array_equal(quick, general)


@pytest.mark.parametrize("names", ["e2m1 e2m1", "e2m3 e2m1", "e2m3 e2m3", "e3m2 e2m3", "e4m3fn e2m1"])
def test_scaled_steps_at_every_scale(names):
    generator, formats, count = np.random.default_rng(1), [FORMATS[name] for name in names.split()], COUNT // 10
    rule = cdna.cdna4_rule(*formats)

    def side(fmt):
        scale = (2.0 ** generator.integers(-127, 128, count)).astype(np.float32)
        codes = generator.integers(0, 1 << fmt.bits, (rule.depth, count), np.uint32) & 0xFE
        return [ScaledFactor(*factor(code * (generator.random(count) < 0.5), fmt), scale) for code in codes]

    with np.errstate(all="ignore"):
        a, b = map(side, formats)
        c = (a[0].scale * b[0].scale * np.exp(generator.normal(0, 9, count))).astype(np.float32) * (b[1].value - 1)
        np.testing.assert_array_equal(rule.quick.on_items(a, b, c).view(np.uint32), rule.step(a, b, c).view(np.uint32))
