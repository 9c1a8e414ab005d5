"""Asks Triton's wheel, through its private API, for a layout's bases and to compile TTGIR."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.experimental.gluon.language  # loaded once here, and not in each child process
from triton._C.libtriton import gluon_ir, ir
from triton.compiler.compiler import make_backend

from emu.compiler.isolation import isolated
from emu.compiler.layout_text import split_type
from emu.compiler.releases import supported_release
from emu.compiler.targets import compiler_target
from emu.errors import UnsupportedError, UsageError
from emu.targets import TARGETS, Target

Shape = tuple[int, ...]
Vectors = list[list[int]]

_SHARED = re.compile(r"#ttg\.\w*shared")
_ROTATING = "#ttg.amd_rotating_shared"


class Bases(NamedTuple):
    """For each bit of a register, lane, wave, workgroup or offset: the coordinates that it flips."""

    vectors: dict[str, Vectors]
    shape: Shape  # that they were made for
    padding: tuple[tuple[int, int], ...] = ()  # elements of padding after every so many


class Compiled(NamedTuple):
    assembly: str
    lds_bytes: int


def is_shared(attribute: str) -> bool:
    return bool(_SHARED.match(attribute))


def type_text(attribute: str, shape: Shape, element: str) -> str:
    """A tensor's or, for a shared layout, a buffer's."""
    body = f"{'x'.join(map(str, shape))}x{element}, {attribute}"
    return f"!ttg.memdesc<{body}, #ttg.shared_memory, mutable>" if is_shared(attribute) else f"tensor<{body}>"


def _context() -> Any:
    supported_release()
    context = ir.context()
    ir.load_dialects(context)
    make_backend(compiler_target(TARGETS["gfx942"])).load_dialects(context)
    return context


def gluon_attribute(layout: Any) -> str:
    """The TTGIR text of a Gluon layout."""

    def write(_: Path) -> str:
        context = _context()
        builder = gluon_ir.GluonOpBuilder(context)
        return str(builder.get_distributed_ty(builder.get_float_ty(), [1], layout._to_ir(builder)))

    return split_type(isolated(write)).attribute


@lru_cache(maxsize=256)
def bases_of(attribute: str, shape: Shape, element: str) -> Bases:
    """Raises `Refusal`."""
    if supported_release() == "3.6" and is_shared(attribute) and "padded" not in attribute:
        raise UnsupportedError("Triton 3.6 does not tell where a shared layout puts its elements; use a later Triton")
    return isolated(partial(_rotating_bases if attribute.startswith(_ROTATING) else _bases, attribute, shape, element))


def _parsed(attribute: str, shape: Shape, element: str, folder: Path) -> tuple[Any, Any, Any]:
    """A value with that layout, and what must live as long as it does."""
    path, context = folder / "layout.ttgir", _context()
    path.write_text(f"module {{ tt.func @f(%a: {type_text(attribute, shape, element)}) {{ tt.return }} }}")
    module = ir.parse_mlir_module(str(path), context)
    return module.get_function("f").args(0), context, module


def _bases(attribute: str, shape: Shape, element: str, folder: Path) -> Bases:
    value, context, _module = _parsed(attribute, shape, element, folder)
    builder = gluon_ir.GluonOpBuilder(context)
    read = builder.get_gluon_layout_from_memdesc if is_shared(attribute) else builder.get_gluon_layout_from_tensor
    layout = read(value)
    if (rank := _rank(layout)) not in (None, len(shape)):
        raise UsageError(f"the layout has {rank} dimensions, but the shape has {len(shape)}")
    if padding := getattr(layout, "interval_padding_pairs", None):
        workgroups = getattr(layout, "cga_layout", None) or getattr(layout, "block_bases", [])
        return Bases({"offset": layout.offset_bases, "workgroup": workgroups}, tuple(layout.shape), tuple(padding))
    linear = builder.to_linear_layout(layout._to_ir(builder), list(shape))
    if is_shared(attribute):
        return Bases({"offset": linear.offset_bases, "workgroup": linear.block_bases}, shape)
    vectors = linear.reg_bases, linear.lane_bases, linear.warp_bases, linear.block_bases
    return Bases(dict(zip(("register", "lane", "wave", "workgroup"), vectors, strict=True)), tuple(linear.shape))


def _rank(layout: Any) -> int | None:
    field = getattr(layout, "order", None) or getattr(layout, "shape", None)
    return len(field) if field else getattr(layout, "rank", None)


def _rotating_bases(attribute: str, shape: Shape, element: str, folder: Path) -> Bases:
    """Gluon has no name for it. It is one swizzle on top of another, which moves on once per period of the first."""
    value, *_alive = _parsed(attribute, shape, element, folder)
    first = split_type(str(value.get_type())).attribute.replace(_ROTATING, "#ttg.swizzled_shared")
    rows, phases = re.findall(r"(?:per|max)Phase = (\d+)", first)
    second = first.replace(f"perPhase = {rows}", f"perPhase = {int(rows) * int(phases)}")
    plain = first.replace(f"maxPhase = {phases}", "maxPhase = 1")
    parts = [_bases(text, shape, element, folder).vectors for text in (first, second, plain)]
    return Bases(parts[0] | {"offset": np.bitwise_xor.reduce([part["offset"] for part in parts]).tolist()}, shape)


def compile_ttgir(text: str, target: Target, options: Mapping[str, Any] | None = None) -> Compiled:
    """`options` may hold more than the compiler's options. Raises `Refusal`."""

    def compile_(folder: Path) -> Compiled:
        (path := folder / "kernel.ttgir").write_text(text)
        gpu, given = compiler_target(target), options or {}
        known = vars(make_backend(gpu).parse_options({})).keys() & given.keys() - {"arch", "extern_libs"}
        kernel = triton.compile(str(path), target=gpu, options={name: _frozen(given[name]) for name in known})
        return Compiled(kernel.asm["amdgcn"], kernel.metadata.shared)

    return isolated(compile_)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
