"""Comparisons (CDNA3 manual, 12.4 and 12.9). Each is true for some of: less, equal, greater and unordered."""

import math
from functools import partial

from tests.support.numbers import F16, F32, F64, FLAG, I16, I32, I64, U16, U32, U64, Integer
from tests.support.value_tables import scalar, vector

ORDERED = {"f": "", "lt": "<", "eq": "=", "le": "<=", "gt": ">", "ge": ">="}
ON_INTEGERS = ORDERED | {"ne": "<>", "t": "<=>"}
ON_FLOATS = ORDERED | {"lg": "<>", "o": "<=>", "u": "?", "tru": "<=>?"}
ON_FLOATS |= {"nlt": "=>?", "neq": "<>?", "nle": ">?", "ngt": "<=?", "nge": "<?", "nlg": "=?"}


def holds(outcomes, a, b):
    return ("<" if a < b else "=" if a == b else ">" if a > b else "?") in outcomes


def holds_for_floats(kind, outcomes, a, b):
    return holds(outcomes, kind.value(a), kind.value(b))


def is_in_classes(kind, code, classes):
    value, is_normal = kind.value(code), kind.exponent_field(code) != 0
    size = "infinite" if math.isinf(value) else "normal" if is_normal else "subnormal" if value else "zero"
    negative = ["infinite", "normal", "subnormal", "zero"]
    if kind.is_nan(code):
        return classes >> (0 if kind.is_signalling(code) else 1) & 1
    return classes >> (2 + negative.index(size) if code & kind.sign else 9 - negative.index(size)) & 1


def comparison(name, operands, function):
    vector(f"v_cmp_{name}", FLAG, operands, function)
    vector(f"v_cmpx_{name}", FLAG, operands, function, writes_exec=True)


for kind in (U16, I16, U32, I32, U64, I64):
    for relation, outcomes in ON_INTEGERS.items():
        comparison(f"{relation}_{kind.name}", (kind, kind), partial(holds, outcomes))

EACH_CLASS = Integer(32, own_edges=tuple(1 << bit for bit in range(10)))
for kind in (F16, F32, F64):
    comparison(f"class_{kind.name}", (kind, EACH_CLASS), partial(is_in_classes, kind))
    for relation, outcomes in ON_FLOATS.items():
        function = partial(holds_for_floats, kind, outcomes)
        comparison(f"{relation}_{kind.name}", (kind, kind), function)
        if kind is not F64 and relation not in ("f", "tru"):
            scalar(f"s_cmp_{relation}_{kind.name}", FLAG, (kind, kind), function)

for relation in ("eq", "lg", "lt", "le", "gt", "ge"):
    function = partial(holds, ON_FLOATS[relation])
    for kind, constant in ((U32, U16), (I32, I16)):
        scalar(f"s_cmp_{relation}_{kind.name}", FLAG, (kind, kind), function)
        near = Integer(32, kind.is_signed, own_edges=(0, 1, 0x7FFF, 0x8000, 0xFFFF, 0x10000, -0x8000, -1))
        scalar(f"s_cmpk_{relation}_{kind.name}", FLAG, (near, constant), function, text="s4, {1:#x}")
    if relation in ("eq", "lg"):
        scalar(f"s_cmp_{relation}_u64", FLAG, (U64, U64), function)
