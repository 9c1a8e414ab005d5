"""The linear recurrence state = gate * state + input, in one program: a long loop with no parallel grid."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

TOLERANCE = 2.0**-19


@triton.jit
def recurrence_kernel(gates, inputs, states, steps, width, BLOCK: tl.constexpr):
    channel = tl.arange(0, BLOCK)
    inside = channel < width
    state = tl.zeros([BLOCK], tl.float32)
    for step in range(steps):
        index = step * width + channel
        state = tl.load(gates + index, inside) * state + tl.load(inputs + index, inside)
        tl.store(states + index, state, inside)


def recurrence(gates: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    steps, width = inputs.shape
    states = torch.empty_like(inputs)
    recurrence_kernel[(1,)](gates, inputs, states, steps, width, BLOCK=triton.next_power_of_2(width))
    return states


def reference(gates: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    states = [torch.zeros(inputs.shape[1], dtype=torch.float64)]
    for gate, value in zip(gates.cpu().double(), inputs.cpu().double(), strict=True):
        states.append(gate * states[-1] + value)
    return torch.stack(states[1:])


if __name__ == "__main__":
    torch.manual_seed(0)
    g, x = torch.rand(301, 200, device="cuda"), torch.randn(301, 200, device="cuda")
    verify("recurrence", recurrence(g, x), reference(g, x), TOLERANCE)
