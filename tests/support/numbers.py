"""Integers and IEEE floats in Python's own integers and fractions, with operands that are hard for each.

It shares no code with the emulator. A float is passed around as its code, so that a NaN keeps its bits.
"""

import math
import random
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import product


@dataclass(frozen=True)
class Integer:
    bits: int
    is_signed: bool = False
    own_edges: tuple = ()  # in place of the usual ones

    @property
    def name(self):
        return f"{'i' if self.is_signed else 'u'}{self.bits}"

    @property
    def lowest(self):
        return -(1 << self.bits - 1) if self.is_signed else 0

    def wrap(self, number):
        return (number - self.lowest) % (1 << self.bits) + self.lowest

    def saturate(self, number):
        return min(max(number, self.lowest), self.lowest + (1 << self.bits) - 1)

    def split(self, word, count):
        """That many of these side by side, from the lowest bits up."""
        return [self.wrap(word >> self.bits * place) for place in range(count)]

    def join(self, items):
        return sum(item % (1 << self.bits) << self.bits * place for place, item in enumerate(items))

    @property
    def edges(self):
        top = 1 << self.bits - 1
        usual = 0, 1, self.bits - 1, self.bits, 1 << self.bits // 2, top >> 8, top - 1, top, -2, -1
        return list(dict.fromkeys(map(self.wrap, self.own_edges or usual)))

    def random(self, rng):
        """Half of them are short."""
        return self.wrap(rng.choice([1, -1]) * rng.getrandbits(rng.choice([self.bits, rng.randint(1, self.bits)])))


U4, U8, U16, U24, U32, U64 = (Integer(bits) for bits in (4, 8, 16, 24, 32, 64))
I4, I8, I16, I24, I32, I64 = (Integer(bits, True) for bits in (4, 8, 16, 24, 32, 64))
FLAG = Integer(1, own_edges=(0, 1))


@dataclass(frozen=True)
class Float:
    name: str
    bits: int
    fraction_bits: int

    @cached_property
    def sign(self):
        return 1 << self.bits - 1

    @cached_property
    def smallest_normal(self):
        return 1 << self.fraction_bits

    @cached_property
    def infinity(self):
        return self.sign - self.smallest_normal

    @cached_property
    def bias(self):
        return self.infinity >> self.fraction_bits + 1

    @cached_property
    def default_nan(self):
        return self.quiet(self.sign | self.infinity)

    def exponent_field(self, code):
        return code % self.sign >> self.fraction_bits

    def is_nan(self, code):
        return code % self.sign > self.infinity

    def is_signalling(self, code):
        return self.is_nan(code) and code != self.quiet(code)

    def quiet(self, code):
        return code | self.smallest_normal >> 1

    def flush(self, code):
        return code if self.exponent_field(code) else code & self.sign

    def value(self, code):
        """As a Python float, which holds it exactly."""
        if code % self.sign >= self.infinity:
            magnitude = math.nan if self.is_nan(code) else math.inf
        else:
            field = self.exponent_field(code)
            significand = code % self.smallest_normal + (self.smallest_normal if field else 0)
            magnitude = math.ldexp(significand, max(field, 1) - self.bias - self.fraction_bits)
        return -magnitude if code & self.sign else magnitude

    def code(self, number, rounding=round):
        """Rounds an exact number once. `rounding` takes a fraction to an integer, as `round` and `math.floor` do."""
        if isinstance(number, float) and not (number and math.isfinite(number)):
            sign = self.sign if math.copysign(1, number) < 0 else 0
            return self.default_nan if math.isnan(number) else sign | (self.infinity if number else 0)
        if number == 0:
            return 0
        number = Fraction(number)
        exponent = number.numerator.bit_length() - number.denominator.bit_length()
        exponent = max(exponent - (abs(number) < Fraction(2) ** exponent), 1 - self.bias)
        units = abs(rounding(number / Fraction(2) ** (exponent - self.fraction_bits)))
        may_overflow = rounding(Fraction(3 if number > 0 else -3, 4)) != 0
        magnitude = min((exponent + self.bias - 1 << self.fraction_bits) + units, self.infinity - (not may_overflow))
        return (self.sign if number < 0 else 0) | magnitude

    def convert(self, code, source, rounding=round):
        """A NaN keeps its sign and the top of its payload."""
        if not source.is_nan(code):
            return self.code(source.value(code), rounding)
        payload = code % source.smallest_normal << self.fraction_bits >> source.fraction_bits
        return self.quiet((self.sign if code & source.sign else 0) | self.infinity | payload)

    def apply(self, function, *codes):
        """`function` gets the values, unless one is a NaN: then the result is the first of those, made quiet."""
        for code in filter(self.is_nan, codes):
            return self.quiet(code)
        return self.code(function(*map(self.value, codes)))

    def add(self, a, b):
        return self.apply(lambda x, y: exact_fma(x, 1.0, y), a, b)

    def subtract(self, a, b):
        return self.apply(lambda x, y: exact_fma(y, -1.0, x), a, b)

    def multiply(self, a, b):
        return self.apply(lambda x, y: exact_fma(x, y, -0.0), a, b)

    def fma(self, a, b, c, scale=1):
        """Zero times infinity is invalid whatever is added, as in rocjitsu's model of the cards."""
        if {a % self.sign, b % self.sign} == {0, self.infinity}:
            return self.default_nan
        return self.apply(lambda x, y, z: exact_fma(x, y, z) * scale, a, b, c)

    def order(self, code):
        """A key that sorts numbers, with -0 before +0."""
        return -1 - code % self.sign if code & self.sign else code

    @property
    def edges(self):
        one, normal = self.code(1), self.smallest_normal
        both_signs = [0, 1, one, self.infinity - 1, self.infinity]
        positive = [normal - 1, normal, self.code(0.5), one + 1, self.infinity + 2, self.quiet(self.infinity + 1)]
        negative = [*both_signs, self.code(2.5), self.quiet(self.infinity + 3)]
        return both_signs + positive + [self.sign | code for code in negative]

    def random(self, rng):
        """A third have any bits. The others are of moderate size, and half of those are short, which makes ties."""
        code, kind = rng.getrandbits(self.bits), rng.randrange(3)
        if kind == 0:
            return code
        cut = rng.randrange(self.fraction_bits) if kind == 1 else 0
        exponent = self.bias + rng.randint(-3, min(rng.choice([3, 33]), self.bias))
        return code & self.sign | exponent << self.fraction_bits | code % self.smallest_normal >> cut << cut


F16, BF16, F32, F64 = Float("f16", 16, 10), Float("bf16", 16, 7), Float("f32", 32, 23), Float("f64", 64, 52)


def exact_fma(x, y, z):
    """x * y + z as a fraction; or as a float, where that is a signed zero, an infinity or a NaN."""
    if not (x and y and math.isfinite(x) and math.isfinite(y)):
        return x * y + z if not (z and math.isfinite(z) and x * y == 0) else Fraction(z)
    return Fraction(x) * Fraction(y) + Fraction(z) if math.isfinite(z) else z


@cache
def hard_operands(types):
    """Rows with one value of each type: every pair of edges, or a sample of longer rows of them; and random ones."""
    rng, edges = random.Random(0), [kind.edges for kind in types]
    rows = list(product(*edges)) if len(types) < 3 else [tuple(map(rng.choice, edges)) for _ in range(256)]
    count = 96 if len(types) == 1 else 48
    return [*dict.fromkeys(rows), *(tuple(kind.random(rng) for kind in types) for _ in range(count))]
