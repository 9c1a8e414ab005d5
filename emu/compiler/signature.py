"""The one walk over a kernel's signature, in which a parameter may be a tuple of others."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

Place = tuple[int, ...]

_ELEMENT = re.compile(r"(?:\*k?|tensordesc\w*<)(\w+)")


class Parameter(NamedTuple):
    """One that is not a tuple."""

    name: str  # such as "x" or "sizes[1]"
    path: Place  # its place in the signature, and in each tuple
    kind: str  # its type, as Triton writes it

    @property
    def is_constant(self) -> bool:
        return self.kind == "constexpr"

    @property
    def is_pointer(self) -> bool:
        return self.kind.startswith("*")

    @property
    def is_descriptor(self) -> bool:
        return self.kind.startswith("tensordesc")

    @property
    def is_integer(self) -> bool:
        return self.kind[0] in "iu"

    @property
    def element(self) -> str:
        """The type that a pointer or a descriptor leads to. Empty for any other."""
        return match[1] if (match := _ELEMENT.match(self.kind)) else ""


def map_arguments(
    convert: Callable[[Parameter, Any], Any],
    signature: Mapping[Any, Any],
    arguments: Sequence[Any],
    constants: Container[Place] = (),
) -> tuple[Any, ...]:
    """The arguments, converted one by one and nested as they were. Raises ValueError if they are nested otherwise.

    `constants` are the paths of those that count as constants, whatever the signature says.
    """
    pairs = enumerate(zip(signature.items(), arguments, strict=True))
    return tuple(_visit(convert, constants, str(name), (n,), kind, value) for n, ((name, kind), value) in pairs)


# Not nested: a function that calls itself through its closure would keep the tensors alive until a collection.
def _visit(
    convert: Callable[[Parameter, Any], Any], constants: Container[Place], name: str, path: Place, kind: Any, value: Any
) -> Any:
    if path in constants:
        return convert(Parameter(name, path, "constexpr"), value)
    if not isinstance(kind, tuple):
        return convert(Parameter(name, path, kind), value)
    pairs = enumerate(zip(kind, value, strict=True))
    items = (_visit(convert, constants, f"{name}[{n}]", (*path, n), *pair) for n, pair in pairs)
    return getattr(kind, "_make", tuple)(items)


def flat_arguments(signature: Mapping[Any, Any], arguments: Sequence[Any]) -> list[tuple[Parameter, Any]]:
    found: list[tuple[Parameter, Any]] = []
    map_arguments(lambda parameter, value: found.append((parameter, value)), signature, arguments)
    return found
