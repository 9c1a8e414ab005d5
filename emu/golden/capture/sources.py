"""Tells a kernel's source apart from others, and finds it again without running the script around it."""

import ast
import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import triton
from triton.runtime.jit import JITFunction

from emu.compiler.python_source import parse_python
from emu.errors import UsageError
from emu.golden.capture.launches import Source
from emu.tl_interpreter.dependencies import named_values, user_functions

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def source_of(function: JITFunction) -> Source:
    texts = []
    for item in user_functions([function]):
        # Comments and spacing do not count.
        texts.append(ast.unparse(parse_python(item.src)))
        texts += [repr(value) for value in named_values(item) if isinstance(value, int | float | str)]
    code, digest = function.fn.__code__, hashlib.sha256("\n".join(texts).encode()).hexdigest()
    names = os.path.abspath(code.co_filename), function.fn.__module__, function.fn.__qualname__
    return Source(*names, code.co_firstlineno, function.is_gluon(), digest)


def load_function(source: Source) -> JITFunction:
    """Runs only the top-level statements of its file that define what the function names."""
    try:
        statements = parse_python(Path(source.path).read_bytes(), source.path).body
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(
            f"{source.qualname} must run from its source, {source.path}, which cannot be read: {error}"
        ) from None
    definition = _find_definition(statements, source)
    # Those outside `jit` choose the arguments, which are already recorded.
    del definition.decorator_list[:-1]
    needed = _needed_by(definition, [statement for statement in statements if statement is not definition])
    scope = {"__name__": source.module, "__file__": source.path, "__package__": source.module.rpartition(".")[0]}
    folders = [
        str(Path(source.path).parents[min(source.module.count("."), source.path.count(os.sep) - 1)]),
        os.getcwd(),
    ]
    sys.path += [folder for folder in folders if folder not in sys.path]
    try:
        exec(compile(ast.Module([*needed, definition], []), source.path, "exec"), scope)
    except Exception as error:
        raise UsageError(f"cannot load {source.qualname} from {source.path}: {error!r}") from None
    function = scope[definition.name]
    return function if isinstance(function, JITFunction) else triton.jit(function)


def _find_definition(statements: list[ast.stmt], source: Source) -> ast.FunctionDef:
    found: list[Any] = statements
    for depth, name in enumerate(source.qualname.replace(".<locals>", "").split(".")):
        inside = [child for node in found for child in node.body] if depth else found
        found = [
            node for parent in inside for node in ast.walk(parent) if isinstance(node, _SCOPES) and node.name == name
        ]
    functions = [node for node in found if isinstance(node, ast.FunctionDef)]
    if not functions:
        raise UsageError(f"{source.path} no longer defines {source.qualname}")
    return min(functions, key=lambda node: abs(node.lineno - source.line))


def _defines(node: ast.AST) -> set[str]:
    if isinstance(node, _SCOPES):
        return {node.name}
    if isinstance(node, ast.alias):
        return {(node.asname or node.name).partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
        return set()
    return set().union(*map(_defines, ast.iter_child_nodes(node)))


def _uses(node: ast.AST) -> set[str]:
    names = {item.id for item in ast.walk(node) if isinstance(item, ast.Name)}
    if isinstance(node, ast.FunctionDef):
        parameters = {item.arg for item in ast.walk(node) if isinstance(item, ast.arg)}
        return names - parameters.union(*map(_defines, node.body))
    return names


def _needed_by(definition: ast.FunctionDef, statements: list[ast.stmt]) -> list[ast.stmt]:
    names, needed = _uses(definition) | {"*", "annotations"}, set[ast.stmt]()
    while more := [item for item in statements if item not in needed and _defines(item) & names]:
        needed.update(more)
        names.update(*map(_uses, more))
    return [statement for statement in statements if statement in needed]
