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

    def visit(name: str, path: Place, kind: Any, value: Any) -> Any:
        if path in constants:
            return convert(Parameter(name, path, "constexpr"), value)
        if not isinstance(kind, tuple):
            return convert(Parameter(name, path, kind), value)
        items = enumerate(zip(kind, value, strict=True))
        return getattr(kind, "_make", tuple)(visit(f"{name}[{n}]", (*path, n), *item) for n, item in items)

    pairs = enumerate(zip(signature.items(), arguments, strict=True))
    return tuple(visit(str(name), (position,), kind, value) for position, ((name, kind), value) in pairs)


def flat_arguments(signature: Mapping[Any, Any], arguments: Sequence[Any]) -> list[tuple[Parameter, Any]]:
    found: list[tuple[Parameter, Any]] = []
    map_arguments(lambda parameter, value: found.append((parameter, value)), signature, arguments)
    return found
