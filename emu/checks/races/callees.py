"""Lets numba's code call a plain function, which is compiled only as a part of its callers.

`register_jitable` would optimise each one and make machine code of it, together with all that it calls, at every
level of the calls. That takes as long again as all the rest.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _LinkedOnly(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_callee(function: Callable[..., Any], is_inlined: bool) -> None:
    """It can then be called with positional arguments."""

    @cache
    def compile_for(arguments: tuple[Any, ...]) -> Any:
        flags, context = Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        # Counting references to the arrays, which numba's runtime does, would take most of the time.
        flags.nrt, flags.forceinline = False, is_inlined
        library = _LinkedOnly(context.codegen(), function.__qualname__)
        return compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else compile_for(tuple(map(types.unliteral, arguments))).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_for(tuple(signature.args))
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    infer_global(function, types.Function(Typing))
