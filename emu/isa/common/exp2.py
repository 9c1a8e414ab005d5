"""The hardware's 2^x for float32: a table of 32 cubics in fixed point.

The rule and its constants were fitted to exhaustive gfx1100 and gfx1201 captures by the rocjitsu contributors.
"""

import numpy as np

from emu.native.lanes import Lanes, bits, fma, signed, take

# fmt: off
_COEFFICIENTS = np.array(
    [
        (268435456, 5814541, 8060268, 29), (274313427, 5941862, 8236765, 29),
        (280320109, 6071972, 8417127, 30), (286458319, 6204931, 8601438, 31),
        (292730941, 6340801, 8789785, 31), (299140913, 6479647, 8982256, 32),
        (305691246, 6621533, 9178942, 33), (312385013, 6766525, 9379934, 33),
        (319225354, 6914693, 9585328, 34), (326215479, 7066105, 9795219, 35),
        (333358667, 7220833, 10009707, 36), (340658273, 7378948, 10228891, 36),
        (348117717, 7540526, 10452874, 37), (355740503, 7705642, 10681762, 38),
        (363530205, 7874374, 10915663, 39), (371490480, 8046800, 11154685, 40),
        (379625062, 8223002, 11398940, 41), (387937769, 8403062, 11648545, 42),
        (396432501, 8587066, 11903614, 42), (405113242, 8775098, 12164270, 43),
        (413984066, 8967247, 12430633, 44), (423049137, 9163605, 12702828, 45),
        (432312707, 9364261, 12980984, 46), (441779122, 9569312, 13265230, 47),
        (451452826, 9778853, 13555701, 48), (461338356, 9992982, 13852532, 49),
        (471440350, 10211799, 14155863, 50), (481763549, 10435409, 14465836, 52),
        (492312797, 10663914, 14782597, 53), (503093043, 10897424, 15106293, 54),
        (514109347, 11136046, 15437078, 55), (525366876, 11379894, 15775106, 56),
    ],
    np.uint32,
).T.copy()
# fmt: on


def _round_shift(value: Lanes, shift: int) -> Lanes:
    """value / 2^shift, to the nearest even integer."""
    return (value + ((1 << (shift - 1)) - 1) + ((value >> shift) & 1)) >> shift


def _product_in_units(left: Lanes, right: Lanes) -> Lanes:
    """Of two 24-bit integers, in units of 2^23. It is rounded to nearest even, to at most 24 bits."""
    a, b = signed(left).astype(np.float32) * 2.0**-23, signed(right).astype(np.float32)
    # From 2^23 on, that is how float32 rounds. Adding 2^23 takes a smaller product there.
    bias = np.where(a * b < 2.0**23, np.float32(2.0**23), 0)
    return bits((fma(a, b, bias) - bias).astype(np.int32))


def exp2(x: Lanes) -> Lanes:
    size = np.abs(x)
    bounded = np.where(size < 128, size, 0)
    whole = np.floor(bounded)
    # x with 29 fraction bits. Negative values are complemented, not negated.
    flip = x.view(np.int32) >> 31
    exponent = whole.astype(np.int32) ^ flip
    fixed = bits(((bounded - whole) * 2.0**29).astype(np.int32) ^ flip)
    constant, slope, curve, cubic = (take(column, fixed >> 24) for column in _COEFFICIENTS)
    fine = fixed & 0xFFFFFF
    coarse = fine >> 6

    linear = _product_in_units(slope, fine) >> 1
    high, low = coarse >> 6, coarse & 63
    square = high * high + ((low * (128 * high + low)) >> 12)  # coarse * coarse >> 12, within 32 bits
    curved = _product_in_units(_round_shift(128 * curve + cubic * coarse, 7), square)
    # The low 8 bits of `curved` can only break a tie.
    significand = _round_shift(2 * (constant + linear + (curved >> 8)) + np.minimum(curved & 255, 1), 6)

    result = ((bits(exponent + 126) << 23) + significand).view(np.float32)
    result = np.where(size < 2.0**-24, 1, np.where(x < -126, 0, result))
    return np.where(x < 128, result, x * np.inf)
