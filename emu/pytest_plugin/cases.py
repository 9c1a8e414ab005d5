"""What a case's parameters say of it: how much work it is, and which types and flags it tries."""

import dataclasses
import enum
import math
import numbers
import re
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

_NOT_A_SIZE = re.compile(r"(^|_)(seed|seeds|axis|axes|device)(_|\d*$)", re.IGNORECASE)
_DEEPEST = 6


class Traits(NamedTuple):
    cost: int  # the product of the sizes
    is_empty: bool  # a size is 0, so the case may well launch nothing
    kinds: tuple[tuple[str, str], ...]  # each value that is no size, with its place among the parameters


def traits_of(name: str, value: Any) -> Traits:
    parts = list(_parts(name, value, _DEEPEST))
    sizes = [part for _, part in parts if isinstance(part, int)]
    kinds = tuple((place, part) for place, part in parts if isinstance(part, str))
    return Traits(math.prod(size for size in sizes if size), 0 in sizes, kinds)


def _parts(place: str, value: Any, depth: int) -> Iterator[tuple[str, int | str]]:
    if isinstance(value, enum.Enum):
        yield place, str(value.name)
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        yield place, str(value) if int(value) < 0 or _NOT_A_SIZE.search(place) else int(value)
    elif depth and (members := _members(value)) is not None:
        for name, member in members:
            yield from _parts(f"{place}_{name}", member, depth - 1)
    else:
        yield place, type(value).__name__ if " at 0x" in repr(value) else repr(value)


def _members(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, type):
        return None
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    if isinstance(getattr(value, "shape", None), tuple) and value.shape:
        return [("shape", tuple(value.shape)), ("dtype", getattr(value, "dtype", None))]
    return None
