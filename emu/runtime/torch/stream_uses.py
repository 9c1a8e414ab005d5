"""Tells the `race` check what torch's operators do on their streams, and when the program waits for one."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.checks.findings import Site
from emu.checks.footprints import READ, WRITTEN, Footprint, Strided
from emu.checks.streams import Use
from emu.runtime.active import active_device, active_options, is_emulating, is_private
from emu.runtime.launch.stream import is_journaling
from emu.runtime.reporting import calling_site, publish
from emu.runtime.streams import TIMELINE, current, wait_on_host
from emu.runtime.torch.operators.arguments import base_name, by_name
from emu.runtime.torch.placement import has_strides, is_on_device, storages_of, tensors_in

# Besides those whose result or shape depends on data, these read a number back on a GPU.
_WAITING = frozenset(["_linalg_check_errors", "multinomial", "is_nonzero", "equal", "histc", "one_hot"])
# These use only some of the elements of their first argument, and which is not worked out.
_SELECTING = ("index", "scatter", "gather", "put", "masked", "embedding", "take")


def is_checked() -> bool:
    return is_emulating() and "race" in active_options().checks and not (is_private() or is_journaling())


def _use(tensor: Tensor, mark: int, name: str, site: Site) -> Use:
    size, dtype, shape = tensor.element_size(), tensor.dtype, tuple(tensor.shape)
    extent = Strided(int(tensor.storage_offset()) * size, size, shape, [n * size for n in tensor.stride()], mark)
    footprint = Footprint(name, extent, lambda byte, marks: site)
    return Use(tensor.untyped_storage(), footprint, lambda byte: f"the {dtype} tensor of shape {shape}")


def note(name: str, read: Sequence[Tensor], written: Sequence[Tensor], waits: bool = False) -> None:
    """One piece of work on the current stream."""
    if not is_checked():
        return
    site = calling_site("")
    uses = [
        _use(tensor, mark, name, site)
        for tensors, mark in ((read, READ), (written, WRITTEN))
        for tensor in tensors
        if has_strides(tensor) and is_on_device(tensor) and torch._C._has_storage(tensor)
    ]
    publish(active_device(), TIMELINE.run(current.stream, uses))
    if waits:
        wait_on_host()


@cache
def _does_no_work(operator: OpOverload) -> bool:
    is_factory = "empty" in operator.__name__
    return operator.namespace != "aten" or is_factory or torch.Tag.inplace_view in operator.tags


def note_operator(operator: OpOverload, args: Any, kwargs: dict[str, Any], written: list[Tensor], results: Any) -> None:
    if _does_no_work(operator):
        return
    name, given = base_name(operator), tensors_in((args, list(kwargs.values())))
    storages = [storage for tensor in given for storage in storages_of(tensor)]
    made = [result for result in tensors_in(results) if not any(own in storages for own in storages_of(result))]
    read = [tensor for tensor in given if not any(tensor is other for other in written)]
    if name.endswith("_like") or name.startswith("new_"):
        read = []
    elif any(word in name for word in _SELECTING) and args:
        read, written = ([tensor for tensor in tensors if tensor is not args[0]] for tensors in (read, written))
    reads_back = not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(operator.tags)
    copies_across = any(not is_on_device(tensor) and (tensor.dim() or name == "copy") for tensor in given)
    is_blocking = copies_across and not by_name(operator, args, kwargs).get("non_blocking")
    note(name, read, [*written, *made], waits=reads_back or is_blocking or name in _WAITING)
