"""Turns a kernel into Python that asks a `Language` for the meaning of each operator, call and branch.

Lines and names stay as they are, so a debugger shows the user's own file and variables.
"""

import ast
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from emu.compiler.python_source import parse_python
from emu.tl_interpreter.adapter import JITFunction, line_of_def

LANGUAGE = "__emu__"
_KEPT_SOURCES = 512  # a test often defines its kernel anew for each of its cases


def _ask(method: str, *arguments: ast.expr | str) -> ast.Call:
    given = [ast.Constant(item) if isinstance(item, str) else item for item in arguments]
    return ast.Call(ast.Attribute(ast.Name(LANGUAGE, ast.Load()), method, ast.Load()), given, [])


def _parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _deferred(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(_parameters([]), node)


def _has_subscript(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript) or any(map(_has_subscript, getattr(target, "elts", ())))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._declared: dict[str, ast.expr] = {}  # annotations that wait for their assignment

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return self.generic_visit(node)
        return ast.copy_location(super().visit(node), node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return _ask("value", node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = _ask("printable", self.visit(part.value))
        return node

    def _visit_sequence(self, node: ast.Tuple | ast.List) -> ast.expr:
        return _ask("value", ast.Tuple([self.visit(item) for item in node.elts], ast.Load()))

    visit_Tuple = visit_List = _visit_sequence

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        self.generic_visit(node)
        return _ask("value", ast.Tuple([ast.Starred(node, ast.Load())], ast.Load()))

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return _ask("slice", *(self.visit(part or ast.Constant(None)) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return _ask("item", self.visit(node.value), self.visit(node.slice))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return _ask("attribute", self.visit(node.value), node.attr)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(_ask("callee", node.func), node.args, node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _ask("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _ask("unary", type(node.op).__name__, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        names, left = [type(operator).__name__ for operator in node.ops], self.visit(node.left)
        if len(names) == 1:
            return _ask("binary", names[0], left, self.visit(node.comparators[0]))
        return _ask("compare", " ".join(names), left, *(_deferred(self.visit(item)) for item in node.comparators))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _ask("logical", type(node.op).__name__, *(_deferred(self.visit(item)) for item in node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _ask(
            "choose", self.visit(node.test), *(_deferred(self.visit(side)) for side in (node.body, node.orelse))
        )

    def visit_If(self, node: ast.If) -> ast.stmt:
        self.generic_visit(node)
        node.test = ast.copy_location(_ask("truth", node.test), node.test)
        return node

    def visit_While(self, node: ast.While) -> ast.stmt:
        self.generic_visit(node)
        node.test = ast.copy_location(_ask("repeats", node.test), node.test)
        return node

    def visit_For(self, node: ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.iter = ast.copy_location(_ask("iterate", node.iter), node.iter)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.Expr(_ask("require", self.visit(node.test), self.visit(node.msg or ast.Constant(""))))

    def _annotation(self, target: ast.expr) -> ast.expr:
        if isinstance(target, ast.Tuple):
            return ast.Tuple([self._annotation(item) for item in target.elts], ast.Load())
        return self._declared.pop(getattr(target, "id", ""), ast.Constant(None))

    def _assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        return _ask("assigned", self.visit(value), self._annotation(target))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        value = self._assigned(node.targets[0], node.value)
        if any(map(_has_subscript, node.targets)):
            value = _ask("kept", value)
        return ast.Assign([self.visit(target) for target in node.targets], value)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return ast.NamedExpr(node.target, self._assigned(node.target, node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        self._declared[getattr(node.target, "id", "")] = node.annotation
        return self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        old = parse_python(ast.unparse(node.target), mode="eval").body
        for part in ast.walk(old):
            ast.copy_location(part, node)
        return self.visit_Assign(
            ast.Assign([node.target], ast.copy_location(ast.BinOp(old, node.op, node.value), node))
        )


class _Source(NamedTuple):
    text: str
    path: str
    line: int
    parameters: tuple[str, ...]
    closure: tuple[str, ...]
    shadowed: tuple[str, ...]  # outer names that it assigns to


def _source_of(function: JITFunction) -> _Source:
    code, parameters = function.fn.__code__, tuple(function.arg_names)
    # In Triton, `max = max(a, b)` reads the outer name first.
    outer = (
        name for name in _assigned_names(function.src) if name in function.fn.__globals__ or name in ("min", "max")
    )
    shadowed = tuple(name for name in outer if name not in parameters)
    return _Source(function.src, code.co_filename, line_of_def(function), parameters, code.co_freevars, shadowed)


@lru_cache(_KEPT_SOURCES)
def _assigned_names(text: str) -> list[str]:
    names = (node for node in ast.walk(parse_python(text)) if isinstance(node, ast.Name))
    return sorted({name.id for name in names if isinstance(name.ctx, ast.Store)})


@lru_cache(_KEPT_SOURCES)
def _compile(source: _Source) -> CodeType:
    """The code of `make(language, *closure)`, which returns the function with one plain parameter for each."""
    definition: Any = parse_python("\n" * (source.line - 1) + source.text).body[0]
    rewriter = _Rewriter()
    definition.body = [rewriter.visit(statement) for statement in definition.body]
    definition.args, definition.decorator_list, definition.returns = _parameters(source.parameters), [], None
    for name in source.shadowed:
        definition.args.kwonlyargs.append(ast.arg(name))
        definition.args.kw_defaults.append(ast.Name(name, ast.Load()))
    # Under its own name it would hide the JITFunction of that name from itself.
    name, definition.name = definition.name, "__kernel__"
    module: Any = parse_python("def make(): return __kernel__")
    module.body[0].args = _parameters([LANGUAGE, *source.closure])
    module.body[0].body.insert(0, definition)
    make = _inner_code(compile(ast.fix_missing_locations(module), source.path, "exec"))
    kernel = _inner_code(make)
    renamed = kernel.replace(co_name=name, co_qualname=name)
    return make.replace(co_consts=tuple(renamed if item is kernel else item for item in make.co_consts))


def _inner_code(code: CodeType) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType))


def bind(function: JITFunction, language: object) -> Callable[..., Any]:
    source, code = vars(function).get("_rewritten", (None, None))
    if code is None or source != function.src:
        code = _compile(_source_of(function))
        function._rewritten = function.src, code
    closure = [cell.cell_contents for cell in function.fn.__closure__ or ()]
    return FunctionType(code, function.fn.__globals__)(language, *closure)
