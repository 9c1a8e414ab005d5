"""What a test's parameter says of a case: how much work it is, and which types and flags it tries."""

import dataclasses
import math
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

_NEVER_A_SIZE = re.compile(r"(^|_)(seeds?|axis|axes|device|d?types?)(_|\d*$)", re.IGNORECASE)
# `dim` is an axis in some suites, and a width in others.
_AXIS_IF_SMALL = re.compile(r"dims?\d*", re.IGNORECASE)
# Elsewhere 0 is more often an offset, a padding or a flag.
_EMPTY_IF_ZERO = re.compile(
    r"[bhkmnt]|mnk|(n|num)_.*|.*(shape|size|len|length|numel|batch|row|col|token|element)s?\d*", re.IGNORECASE
)
_MOST_AXES = 8
_DEEPEST = 5

Setting = tuple[str, Hashable]  # a place among the parameters, and what stands there


class Traits(NamedTuple):
    cost: int = 1
    is_empty: bool = False  # so the case may well launch nothing
    sizes: tuple[Setting, ...] = ()
    kinds: tuple[Setting, ...] = ()  # types, flags and all else that is not a size


def traits_of(name: str, value: Any) -> Traits:
    try:
        return _traits(value, name, name, _DEEPEST)
    except Exception:
        # A parameter can be any object, and one that cannot be looked into must not end the collection.
        return _kind(value, name)


def _traits(value: Any, name: str, place: str, depth: int) -> Traits:
    """`name` is that of the innermost parameter or field, and `place` is the whole path to the value."""
    if not depth or _NEVER_A_SIZE.search(name) or isinstance(value, bool | Enum | ModuleType) or callable(value):
        return _kind(value, place)
    if isinstance(value, numbers.Integral):
        return _integer(int(value), name, place)
    if isinstance(value, range):
        return _integer(len(value), "length", place)
    if (fields := _fields(value)) is not None:
        parts = [_traits(field, str(key), f"{place}.{key}", depth - 1) for key, field in fields]
        return _joined(parts, math.prod(part.cost for part in parts))
    if isinstance(value, tuple | list) and value:
        parts = [_traits(item, name, f"{place}[{index}]", depth - 1) for index, item in enumerate(value)]
        # The sides of a shape multiply. Several shapes add up, and so does a long list of lengths.
        is_shape = len(value) <= _MOST_AXES and not all(isinstance(item, tuple | list) for item in value)
        costs = [part.cost for part in parts]
        return _joined(parts, math.prod(costs) if is_shape else sum(costs))
    return _kind(value, place)


def _integer(value: int, name: str, place: str) -> Traits:
    if value == 0 and _EMPTY_IF_ZERO.fullmatch(name):
        return Traits(is_empty=True, sizes=((place, value),))
    if value <= 0 or (value < _MOST_AXES and _AXIS_IF_SMALL.fullmatch(name)):
        return _kind(value, place)
    return Traits(cost=value, sizes=((place, value),))


def _kind(value: Any, place: str) -> Traits:
    """Kinds are only ever compared for equality, so an address does not make the choice differ between processes."""
    is_plain = isinstance(value, str | numbers.Number)
    return Traits(kinds=((place, str(value) if is_plain else id(value)),))


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value, strict=True)
    # The fields of a type, such as `tl.float16`, count bits.
    if type(value).__name__.lower().endswith("type"):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if hasattr(value, "__array__"):
        return [("shape", tuple(value.shape)), ("dtype", value.dtype)] if value.shape else None
    return [(key, field) for key, field in getattr(value, "__dict__", {}).items() if not key.startswith("_")] or None


def _joined(parts: list[Traits], cost: int) -> Traits:
    sizes = tuple(size for part in parts for size in part.sizes)
    kinds = tuple(kind for part in parts for kind in part.kinds)
    return Traits(cost, any(part.is_empty for part in parts), sizes, kinds)
