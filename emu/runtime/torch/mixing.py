"""The `device` check for torch's own functions: a CPU tensor beside a `cuda` one, which a GPU refuses."""

from typing import Any

import torch
from torch import Tensor

from emu.checks.findings import Finding
from emu.runtime.active import active_device
from emu.runtime.reporting import calling_site, publish
from emu.runtime.torch.placement import is_on_device, tensors_in

_MOVING = "copy new new_tensor set module_load bernoulli sparse_coo_tensor sparse_compressed_tensor sparse_csr_tensor"
_MOVING += " sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor"
_READING_NO_DATA = """
    view_as expand_as reshape_as resize_as is_same_size is_set_to result_type has_compatible_shallow_copy_type
    broadcast_tensors atleast_1d atleast_2d atleast_3d
"""
_WANTING_LENGTHS_ON_THE_HOST = (
    "ctc_loss tensor_split pack_padded_sequence pad_packed_sequence lstm gru rnn_tanh rnn_relu"
)
_TAKING_BOTH = frozenset(f"{_MOVING} {_READING_NO_DATA} {_WANTING_LENGTHS_ON_THE_HOST}".split())
# The lists of the first may have another device in each place, and the sizes of nested tensors are on the host.
_FAMILIES_TAKING_BOTH = ("foreach_", "nested_")
_INDEXING = frozenset(["getitem", "setitem", "index", "unsafe_index", "index_put", "index_put_impl"])


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu and not is_on_device(tensor)


def _may_be_a_number(tensor: Tensor) -> bool:
    """A GPU's kernel takes a CPU tensor without dimensions by value, and one integer can stand for a size."""
    return not tensor.dim() or (tensor.numel() == 1 and not tensor.is_floating_point() and not tensor.is_complex())


def _is_advanced(index: Any) -> bool:
    """Whether it gathers elements. Otherwise it makes a view, and assigning to that is a copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, list) or (isinstance(part, Tensor) and part.dim()) for part in parts)


def _misplaced_in_indexing(indexed: Tensor, index: Any = (), values: Any = None, *_: Any) -> Tensor | None:
    """Indices may be on the host, or else beside the tensor that they index."""
    if _is_on_host(indexed) and any(part.dim() and is_on_device(part) for part in tensors_in(index)):
        return indexed
    is_scattering = isinstance(values, Tensor) and values.numel() > 1 and _is_advanced(index)
    if is_scattering and _is_on_host(indexed) != _is_on_host(values):
        return indexed if _is_on_host(indexed) else values
    return None


def _misplaced(name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    if name in _TAKING_BOTH or name.startswith(_FAMILIES_TAKING_BOTH):
        return None
    if name in _INDEXING:
        return _misplaced_in_indexing(*args) if args else None
    tensors = tensors_in((args, list(kwargs.values())))
    if not any(map(is_on_device, tensors)):
        return None
    return next((tensor for tensor in tensors if _is_on_host(tensor) and not _may_be_a_number(tensor)), None)


def check(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    name = getattr(function, "__name__", "").partition(".")[0]
    with torch._C.DisableTorchFunction():
        if (tensor := _misplaced(name.strip("_"), args, kwargs)) is None:
            return
        shape = "that is nested" if tensor.is_nested else f"of shape {tuple(tensor.shape)}"
    finding = Finding(
        "device",
        name,
        "a CPU tensor is mixed with cuda tensors, but a GPU expects all of them to be on the same device",
        (calling_site("called"),),
        f"the {tensor.dtype} tensor {shape}",
        "make it with device=, or move it with .to()",
    )
    publish(active_device(), [finding])
