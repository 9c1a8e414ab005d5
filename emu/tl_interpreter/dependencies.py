"""What a kernel's source names."""

import ast
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from emu.compiler.python_source import parse_python
from emu.isa.interface import is_in_triton
from emu.tl_interpreter.adapter import JITCallable, tl


def named_values(function: JITCallable) -> Iterator[Any]:
    """Globals and the members of modules, with constexprs unwrapped."""
    scope, own_names = function.get_capture_scope(), function.fn.__code__.co_varnames

    def look_up(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(owner := look_up(node.value), ModuleType):
            return vars(owner).get(node.attr)
        return scope.get(node.id) if isinstance(node, ast.Name) and node.id not in own_names else None

    for value in map(look_up, ast.walk(parse_python(function.src))):
        yield value.value if isinstance(value, tl.constexpr) else value


def user_functions(roots: Iterable[Any]) -> list[JITCallable]:
    """Those among `roots`, and all that they lead to, apart from Triton's own."""
    found: dict[int, JITCallable] = {}

    def visit(value: Any) -> None:
        if (
            isinstance(value, JITCallable)
            and id(value) not in found
            and not is_in_triton(value.fn.__code__.co_filename)
        ):
            found[id(value)] = value
            for named in named_values(value):
                visit(named)
        elif getattr(value, "__triton_aggregate__", False):
            for member in vars(value).values():
                visit(member)

    for root in roots:
        visit(root)
    return list(found.values())
