"""The fused steps of an LSTM and a GRU, as in ATen/native/cuda/RNN.cu. A workspace keeps the gates for backward."""

from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.operators.conventions import for_arithmetic
from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.registry import Function, composite, kernel


def _biased(gates: Tensor, bias: Tensor | None, state: Tensor, count: int) -> Tensor:
    if state.dim() != 2 or gates.shape != (state.size(0), count * state.size(1)):
        raise RuntimeError(f"Expected {count} gates for a state of shape {state.shape}, but got {gates.shape}")
    if gates.dtype != state.dtype or (bias is not None and (bias.dtype, bias.shape) != (gates.dtype, gates.shape[1:])):
        raise RuntimeError("Expected gates, biases and state of one type, and a bias for each gate")
    return for_arithmetic(gates) if bias is None else for_arithmetic(gates) + bias


def _rounded(dtype: torch.dtype, *results: Tensor) -> tuple[Tensor, ...]:
    return tuple(result.to(dtype).contiguous() for result in results)


def _bias_gradient(grad_gates: Tensor, has_bias: bool) -> Tensor | None:
    return for_arithmetic(grad_gates).sum(0).to(grad_gates.dtype) if has_bias else None


@kernel("_thnn_fused_lstm_cell.default")
def _lstm(
    _: Function,
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    sums = _biased(input_gates, input_bias, cell, 4) + _biased(hidden_gates, hidden_bias, cell, 4)
    admit, keep, candidate, emit = sums.tensor_split(4, 1)
    admit, keep, candidate, emit = gates = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = keep * cell + admit * candidate
    return _rounded(cell.dtype, emit * new_cell.tanh(), new_cell, torch.cat(gates, 1))


@kernel("_thnn_fused_lstm_cell_backward_impl.default")
def _lstm_backward(
    _: Function,
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if grad_hidden is None and grad_cell is None:
        return None, None, None
    admit, keep, candidate, emit = for_arithmetic(workspace).tensor_split(4, 1)
    squashed = for_arithmetic(new_cell).tanh()
    grad_hidden = torch.zeros_like(squashed) if grad_hidden is None else for_arithmetic(grad_hidden)
    total = grad_hidden * emit * (1 - squashed**2) + (0 if grad_cell is None else grad_cell)
    grads = [
        total * candidate * (1 - admit) * admit,
        total * cell * (1 - keep) * keep,
        total * admit * (1 - candidate**2),
        grad_hidden * squashed * (1 - emit) * emit,
    ]
    grad_gates, grad_cell = _rounded(cell.dtype, torch.cat(grads, 1), total * keep)
    return grad_gates, grad_cell, _bias_gradient(grad_gates, has_bias)


@kernel("_thnn_fused_gru_cell.default")
def _gru(
    _: Function,
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    from_input = _biased(input_gates, input_bias, hidden, 3).tensor_split(3, 1)
    from_hidden = _biased(hidden_gates, hidden_bias, hidden, 3).tensor_split(3, 1)
    reset, keep = (from_input[0] + from_hidden[0]).sigmoid(), (from_input[1] + from_hidden[1]).sigmoid()
    candidate = (from_input[2] + reset * from_hidden[2]).tanh()
    workspace = torch.cat([reset, keep, candidate, hidden, from_hidden[2]], 1)
    return _rounded(hidden.dtype, candidate + keep * (hidden - candidate), workspace)


@kernel("_thnn_fused_gru_cell_backward.default")
def _gru_backward(_: Function, grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, from_hidden = for_arithmetic(workspace).tensor_split(5, 1)
    grad_keep = grad * (hidden - candidate) * (1 - keep) * keep
    grad_candidate = grad * (1 - keep) * (1 - candidate**2)
    grad_reset = grad_candidate * from_hidden * (1 - reset) * reset
    both = [torch.cat([grad_reset, grad_keep, last], 1) for last in (grad_candidate, grad_candidate * reset)]
    *grad_gates, grad_hidden = _rounded(grad.dtype, *both, grad * keep)
    return *grad_gates, grad_hidden, *(_bias_gradient(each, has_bias) for each in grad_gates)


@composite("lstm_cell.default gru_cell.default")
def _step(
    on_cpu: Function, values: Tensor, state: Any, input_weight: Tensor, hidden_weight: Tensor, *biases: Any
) -> Any:
    """The CPU's way rounds after each gate, which matters only in half precision. It also words the errors."""
    states = [state] if isinstance(state, Tensor) else state
    is_valid = values.shape[1:] == input_weight.shape[1:] and (isinstance(state, Tensor) or len(state) == 2)
    is_valid &= all(each.shape == (len(values), hidden_weight.size(1)) for each in states)
    if values.dtype not in HALVES or not is_valid:
        return on_cpu(values, state, input_weight, hidden_weight, *biases)
    gates = values @ input_weight.t(), states[0] @ hidden_weight.t()
    if isinstance(state, Tensor):
        return torch.ops.aten._thnn_fused_gru_cell(*gates, state, *biases)[0]
    return torch.ops.aten._thnn_fused_lstm_cell(*gates, state[1], *biases)[:2]
