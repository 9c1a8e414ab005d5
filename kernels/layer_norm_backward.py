"""Layer norm, backward pass: a program for each row, which takes a spin lock to add to the parameters' gradients."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# A parameter's gradient adds up to 64 rows in any order, and each sum of a few units may be off by 2**-22.
TOLERANCE = 64 * 2.0**-22
EPSILON = 1e-5


@triton.jit
def layer_norm_backward_kernel(
    source, weight, d_out, d_source, d_weight, d_bias, lock, columns, epsilon, BLOCK: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, inside, other=0.0)
    upstream = tl.load(d_out + index, inside, other=0.0)
    centred = tl.where(inside, row - tl.sum(row, 0) / columns, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / columns + epsilon)
    normal = centred * scale
    d_normal = upstream * tl.load(weight + column, inside, other=0.0)
    cancelled = (tl.sum(d_normal, 0) + normal * tl.sum(d_normal * normal, 0)) / columns
    tl.store(d_source + index, (d_normal - cancelled) * scale, inside)

    while tl.atomic_cas(lock, 0, 1, sem="acquire") != 0:
        pass
    tl.store(d_weight + column, tl.load(d_weight + column, inside) + upstream * normal, inside)
    tl.store(d_bias + column, tl.load(d_bias + column, inside) + upstream, inside)
    # One thread releases the lock, and must not do so before the other waves have stored.
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem="release")


def layer_norm_backward(source: torch.Tensor, weight: torch.Tensor, d_out: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The gradients of the source, the weight and the bias."""
    rows, columns = source.shape
    gradients = torch.empty_like(source), torch.zeros_like(weight), torch.zeros_like(weight)
    lock = torch.zeros(1, dtype=torch.int32, device=source.device)
    block = triton.next_power_of_2(columns)
    layer_norm_backward_kernel[(rows,)](source, weight, d_out, *gradients, lock, columns, EPSILON, BLOCK=block)
    return gradients


def reference(source: torch.Tensor, weight: torch.Tensor, d_out: torch.Tensor) -> tuple[torch.Tensor, ...]:
    x, w, b = (tensor.cpu().double().requires_grad_() for tensor in (source, weight, torch.zeros_like(weight)))
    out = torch.nn.functional.layer_norm(x, w.shape, w, b, EPSILON)
    return torch.autograd.grad(out, (x, w, b), d_out.cpu().double())


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device="cuda") for shape in [(61, 781), (781,), (61, 781)]]
    results = layer_norm_backward(*inputs)
    for name, result, expected in zip(("source", "weight", "bias"), results, reference(*inputs), strict=True):
        verify(f"gradient of the {name}", result, expected, TOLERANCE)
