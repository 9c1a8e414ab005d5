"""float16 and bfloat16 arithmetic as a GPU does it: in float32, with one rounding at the end of each operator.

Many of torch's CPU kernels round after each step, or round a Python number first. So every operator is widened,
unless a list here says why not.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.operators.arguments import base_name, by_name, written_names
from emu.runtime.torch.operators.registry import Function
from emu.runtime.torch.operators.widening import converted, run_converted
from emu.runtime.torch.placement import is_on_device, tensors_in

HALVES = (torch.float16, torch.bfloat16)

_MOVING = """
    _to_copy copy clone _lazy_clone _reshape_copy _unsafe_view lift _pin_memory _local_scalar_dense resize_as
    empty empty_strided empty_permuted zeros ones full scalar_tensor eye zero fill _efficientzerotensor
    empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones new_full
    _new_zeros_with_same_feature_meta cat stack _stack _chunk_cat block_diag repeat roll flip rot90 tril triu diag_embed
    constant_pad_nd unsafe_split unsafe_split_with_sizes _pack_padded_sequence complex
    index _unsafe_index _unsafe_masked_index index_select index_copy index_fill gather take embedding where
    masked_fill masked_select masked_scatter masked_scatter_backward
    select_scatter slice_scatter diagonal_scatter as_strided_scatter select_backward slice_backward diagonal_backward
    is_set_to is_same_size is_pinned _has_same_storage_numel _assert_tensor_metadata _assert_async record_stream
    _to_sparse _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc sparse_dim dense_dim _nnz is_coalesced
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors sparse_compressed_tensor _coalesced
    _sparse_compressed_tensor_with_dims copy_sparse_to_sparse sparse_resize sparse_resize_and_clear resize_as_sparse
    _nested_tensor_from_tensor_list _nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets
"""
# A GPU, too, rounds a Python number before it compares.
_EXACT = """
    eq ne lt le gt ge equal allclose isin isnan isinf isposinf isneginf signbit all any nonzero count_nonzero
    logical_and logical_or logical_xor logical_not neg abs relu maximum minimum max min amax amin argmax argmin
    sort topk searchsorted bucketize fmod remainder
"""
_BY_THE_TYPE = "nextafter nan_to_num hash_tensor random randint randint_like randperm"
# A GPU adds these with atomics of the narrow type.
_ROUNDING_EACH_STEP = "index_add index_reduce scatter scatter_add scatter_reduce put"
# A GPU has no half-precision kernel for these, so they must still fail.
_REFUSED = """
    _linalg_det _linalg_slogdet _linalg_eigh _linalg_eigvals _linalg_solve_ex _linalg_svd linalg_eig linalg_eigvals
    linalg_cholesky_ex linalg_householder_product linalg_inv_ex linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq
    linalg_lu linalg_lu_factor_ex linalg_lu_solve linalg_pinv linalg_qr linalg_solve_triangular lu_unpack
    cholesky cholesky_inverse cholesky_solve _cholesky_solve_helper geqrf ormqr triangular_solve
    _fft_c2c _fft_c2r _fft_r2c _ctc_loss
"""
# It saves what its backward pass needs only if an operand requires a gradient, which a copy does not.
_ASKING_AUTOGRAD = "_sparse_mm_reduce_impl"
LEFT_TO_THE_CPU = frozenset(
    " ".join([_MOVING, _EXACT, _BY_THE_TYPE, _ROUNDING_EACH_STEP, _REFUSED, _ASKING_AUTOGRAD]).split()
)

_SUMMING_IF_ASKED = frozenset(["index_put", "_index_put_impl", "_unsafe_index_put"])
# Between two tensors of one type, the CPU rounds these once.
_BASIC_ARITHMETIC = frozenset(["add", "sub", "mul", "div"])

# The operators that take or give float32 beside a half-precision type. Each result has the type of the argument that
# is named for it, or else is a statistic and stays in float32.
_NORMALISED = ("input", None, None)
_RESULT_TYPES: dict[str, tuple[str | None, ...]] = {
    "native_layer_norm": _NORMALISED,
    "native_layer_norm_backward": ("input", "weight", "bias"),
    "native_batch_norm": _NORMALISED,
    "_native_batch_norm_legit": _NORMALISED,
    "_native_batch_norm_legit_no_training": _NORMALISED,
    "_batch_norm_with_update": (*_NORMALISED, None),
    "_batch_norm_no_update": (*_NORMALISED, None),
    "batch_norm_update_stats": (None, None),
    "native_batch_norm_backward": ("input", "weight", "weight"),
    "batch_norm_backward": ("input", "weight", "weight"),
    "_weight_norm_interface": ("v", None),
    "_weight_norm_interface_backward": ("saved_v", "saved_g"),
    "_scaled_dot_product_flash_attention_for_cpu": ("query", None),
    "_scaled_dot_product_flash_attention_for_cpu_backward": ("query", "key", "value"),
}


def adapted(operator: OpOverload) -> Function:
    name = base_name(operator)
    only_moves = torch.Tag.view_copy in operator.tags or torch.Tag.inplace_view in operator.tags
    if operator.namespace != "aten" or only_moves or name in LEFT_TO_THE_CPU:
        return operator
    if operator.overloadpacket.__name__.startswith("_foreach_"):
        return partial(_run_on_lists, operator)
    if name in _RESULT_TYPES:
        return partial(_run_with_statistics, operator, _RESULT_TYPES[name])
    return partial(_run_elementwise if torch.Tag.pointwise in operator.tags else _run, operator)


def _widened(tensor: Tensor) -> Tensor:
    return converted(tensor, torch.float32) if tensor.dtype in HALVES else tensor


def _narrowed(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    return tensor.to(dtype=dtype) if tensor.dtype == torch.float32 else tensor


def _inexact_types(tensors: Any) -> set[torch.dtype]:
    return {tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point or tensor.dtype.is_complex}


def _only_half(dtypes: set[torch.dtype]) -> torch.dtype | None:
    """With a mixture of types, the CPU promotes or refuses as a GPU does."""
    return next(iter(dtypes)) if len(dtypes) == 1 and dtypes.issubset(HALVES) else None


def _has_half(values: Any) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if value.dtype in HALVES:
                return True
        elif isinstance(value, (tuple, list)) and _has_half(value):
            return True
    return False


def _run(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if not kwargs and not _has_half(args):
        return operator(*args)
    dtypes = _inexact_types(tensors_in((args, list(kwargs.values()))))
    if (asked := kwargs.get("dtype")) is not None:
        dtypes.add(asked)
    if (half := _only_half(dtypes)) is None:
        return operator(*args, **kwargs)
    if base_name(operator) in _SUMMING_IF_ASKED and not by_name(operator, args, kwargs).get("accumulate"):
        return operator(*args, **kwargs)
    if asked is not None:
        kwargs["dtype"] = torch.float32
    args = tuple(torch.float32 if argument is half else argument for argument in args)
    return run_converted(operator, args, kwargs, _widened, partial(_narrowed, half))


def _run_elementwise(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if not _has_half(args) and not (kwargs and _has_half(kwargs.values())):
        return operator(*args, **kwargs)
    tensors = tensors_in((args, list(kwargs.values())) if kwargs else args)
    half = tensors[0].dtype
    is_uniform = all(tensor.dtype == half for tensor in tensors)
    if is_uniform and not kwargs and not any(isinstance(number, complex) for number in args):
        if len(args) == len(tensors) and base_name(operator) in _BASIC_ARITHMETIC:
            return operator(*args)
        return run_converted(operator, args, kwargs, _widened, partial(_narrowed, half))
    return _run_mixed(operator, tensors, args, kwargs)


def _run_mixed(operator: OpOverload, tensors: list[Tensor], args: Any, kwargs: dict[str, Any]) -> Any:
    dtypes = _inexact_types(tensors)
    # A tensor without dimensions has no say in the type while one with dimensions has.
    half = _only_half(_inexact_types(tensor for tensor in tensors if tensor.dim()) or dtypes)
    is_complex = any(dtype.is_complex for dtype in dtypes) or any(isinstance(number, complex) for number in args)
    if half is None or is_complex:
        return operator(*args, **kwargs)

    def loaded(tensor: Tensor) -> Tensor:
        """A kernel loads each operand as the common type. One on the host is passed to it as a Python number is."""
        if tensor.dtype == torch.bool:
            return tensor
        is_output = any(tensor is kwargs.get(name) for name in written_names(operator))
        if tensor.dtype != half and (is_output or (operator._schema.is_mutable and tensor is args[0])):
            return tensor  # so that a type that cannot hold the result is refused
        return converted(converted(tensor, half) if is_on_device(tensor) else tensor, torch.float32)

    return run_converted(operator, args, kwargs, loaded, partial(_narrowed, half))


def _run_on_lists(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Lists may mix types from one place to the next. Those that do not are widened."""
    lists = [argument for argument in args if isinstance(argument, tuple | list)]
    half = _only_half(_inexact_types(tensors_in(lists)))
    if half is None or any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values())):
        return operator(*args, **kwargs)
    if not all(tensor.dtype == half for tensor in tensors_in(lists)):
        return operator(*args, **kwargs)
    return run_converted(operator, args, kwargs, _widened, partial(_narrowed, half))


def _run_with_statistics(operator: OpOverload, sources: tuple[str | None, ...], *args: Any, **kwargs: Any) -> Any:
    if _only_half(_inexact_types(tensors_in((args, list(kwargs.values())))) - {torch.float32}) is None:
        return operator(*args, **kwargs)
    arguments = by_name(operator, args, kwargs)
    dtypes = [getattr(arguments.get(source or ""), "dtype", torch.float32) for source in sources]
    if dtypes[0] not in HALVES and sources[0] is not None:
        return operator(*args, **kwargs)
    return run_converted(operator, args, kwargs, _widened, [partial(_narrowed, dtype) for dtype in dtypes])
