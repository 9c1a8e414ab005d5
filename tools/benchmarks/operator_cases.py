"""The operators that tests use for their references, at sizes where the arithmetic outweighs the call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FP8 = torch.float8_e4m3fn
ROWS, SQUARE, BATCH, HEADS, IMAGES = (1024, 1024), (512, 512), (16, 128, 128), (2, 4, 256, 64), (4, 32, 32, 32)


class Maker:
    """Makes a case's tensors, all of one type and on one device."""

    def __init__(self, dtype: torch.dtype, device: str) -> None:
        self.dtype, self.device = dtype, device
        self.place = {"dtype": dtype, "device": device}

    def __call__(self, *shape: int) -> Tensor:
        return torch.randn(shape).to(**self.place)

    def indices(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape).to(self.device)

    def mask(self, *shape: int) -> Tensor:
        return self.indices(2, *shape).bool()


Call = Callable[[], Any]
Case = Callable[[Maker], Call]


def _on(function: Callable[..., Any], *shapes: tuple[int, ...], **keywords: Any) -> Case:
    return lambda make: partial(function, *(make(*shape) for shape in shapes), **keywords)


def _backward(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Case:
    def prepare(make: Maker) -> Call:
        inputs = [make(*shape).requires_grad_() for shape in shapes]
        result = function(*inputs)
        return partial(torch.autograd.grad, result, inputs, make(*result.shape), retain_graph=True)

    return prepare


def _scaled_product(make: Maker) -> Call:
    left, right, scale = make(*SQUARE), make(*SQUARE).t(), torch.ones((), device=make.device)
    if make.dtype == torch.float32:
        return lambda: left @ right * scale * scale
    return partial(torch._scaled_mm, left, right, scale, scale, out_dtype=torch.bfloat16)


def _product_with_block_scales(make: Maker) -> Call:
    left, right = make(*SQUARE), make(*SQUARE)
    if make.dtype == torch.float32:
        scales = make(512, 16, 1)
        return lambda: (left.view(512, 16, 32) * scales).flatten(1) @ (right.view(512, 16, 32) * scales).flatten(1).t()
    scales = torch.ones(512, 16, device=make.device).to(torch.float8_e8m0fnu)
    return partial(torch._scaled_mm, left, right.t(), scales, scales, out_dtype=torch.bfloat16)


def _grouped_product(make: Maker) -> Call:
    left, right = make(1024, 256), make(8, 256, 256).mT
    ends = torch.arange(128, 1025, 128, dtype=torch.int32, device=make.device)
    if make.device == "cpu":
        return lambda: torch.cat([rows @ matrix for rows, matrix in zip(left.split(128), right, strict=True)])
    if make.dtype != FP8:
        return partial(torch._grouped_mm, left, right, ends)
    scales = torch.ones(1024, device=make.device), torch.ones(8, 256, device=make.device)
    return partial(torch._scaled_grouped_mm, left, right, *scales, ends)


_attention = F.scaled_dot_product_attention

# These take float32, float16 and bfloat16.
ARITHMETIC: dict[str, Case] = {
    "matmul": _on(torch.matmul, SQUARE, SQUARE),
    "matmul, backward": _backward(torch.matmul, SQUARE, SQUARE),
    "matrix times vector": _on(torch.matmul, ROWS, (1024,)),
    "bmm": _on(torch.bmm, BATCH, BATCH),
    "einsum": _on(partial(torch.einsum, "bhqd,bhkd->bhqk"), HEADS, HEADS),
    "linear": _on(F.linear, (8, 64, 512), SQUARE, (512,)),
    "conv2d": _on(F.conv2d, IMAGES, (32, 32, 3, 3), padding=1),
    "conv2d, backward": _backward(F.conv2d, IMAGES, (32, 32, 3, 3)),
    "depthwise conv1d": _on(F.conv1d, (4, 256, 512), (256, 1, 4), groups=256),
    "attention": _on(_attention, HEADS, HEADS, HEADS),
    "causal attention": _on(_attention, HEADS, HEADS, HEADS, is_causal=True),
    "attention with a mask": lambda make: partial(_attention, *make(3, *HEADS), make.mask(256, 256)),
    "attention with dropout": _on(_attention, HEADS, HEADS, HEADS, dropout_p=0.1),
    "attention, backward": _backward(_attention, HEADS, HEADS, HEADS),
    "layer_norm": _on(lambda x, weight: F.layer_norm(x, (1024,), weight, weight), ROWS, (1024,)),
    "layer_norm, backward": _backward(lambda x, weight: F.layer_norm(x, (1024,), weight), ROWS, (1024,)),
    "rms_norm": _on(lambda x, weight: F.rms_norm(x, (1024,), weight), ROWS, (1024,)),
    "group_norm": _on(F.group_norm, (16, 64, 32, 32), num_groups=8),
    "softmax": _on(torch.softmax, ROWS, dim=-1),
    "softmax, backward": _backward(partial(torch.softmax, dim=-1), ROWS),
    "cross_entropy": lambda make: partial(F.cross_entropy, make(*ROWS), make.indices(1024, 1024)),
    "x + y": _on(torch.add, ROWS, ROWS),
    "x * 0.3": _on(lambda x: x * 0.3, ROWS),
    "x += y": _on(Tensor.add_, ROWS, ROWS),
    "exp": _on(torch.exp, ROWS),
    "silu": _on(F.silu, ROWS),
    "gelu": _on(F.gelu, ROWS),
    "clamp": _on(torch.clamp, ROWS, min=-1, max=1),
    "where": lambda make: partial(torch.where, make.mask(*ROWS), make(*ROWS), make(*ROWS)),
    "x < y": _on(torch.lt, ROWS, ROWS),
    "allclose": _on(torch.allclose, ROWS, ROWS),
    "sum": _on(torch.sum, ROWS),
    "sum of rows": _on(torch.sum, ROWS, dim=1),
    "mean of columns": _on(torch.mean, ROWS, dim=0),
    "var": _on(torch.var, ROWS, dim=1),
    "norm": _on(torch.linalg.vector_norm, ROWS, dim=1),
    "amax": _on(torch.amax, ROWS, dim=1),
    "argmax": _on(torch.argmax, ROWS, dim=1),
    "cumsum": _on(torch.cumsum, ROWS, dim=1),
    "sort": _on(torch.sort, (128, 1024)),
    "topk": _on(torch.topk, ROWS, k=8),
    "tril": _on(torch.tril, ROWS),
    "index_add": lambda make: partial(torch.index_add, make(*ROWS), 0, make.indices(1024, 1024), make(*ROWS)),
    "scatter_add": lambda make: partial(torch.scatter_add, make(*ROWS), 1, make.indices(1024, *ROWS), make(*ROWS)),
    "rand": lambda make: partial(torch.rand, ROWS, **make.place),
    "randn": lambda make: partial(torch.randn, ROWS, **make.place),
    "normal_(1, 2)": _on(Tensor.normal_, ROWS, mean=1, std=2),
    "uniform_(-1, 1)": _on(lambda x: x.uniform_(-1, 1), ROWS),
    "randint": lambda make: partial(torch.randint, 100, ROWS, **make.place),
    "dropout": _on(F.dropout, ROWS),
}
# These also take FP8. A cast is held against a copy of float32.
MOVEMENT: dict[str, Case] = {
    "cast from float32": lambda make: partial(torch.randn(ROWS).to(make.device).to, make.dtype, copy=True),
    "cast to float32": _on(Tensor.to, ROWS, dtype=torch.float32, copy=True),
    "transposed copy": _on(lambda x: x.t().contiguous(), ROWS),
    "cat": _on(lambda *parts: torch.cat(parts, 1), ROWS, ROWS),
    "x[rows]": lambda make: partial(Tensor.__getitem__, make(*ROWS), make.indices(1024, 1024)),
    "x[mask]": lambda make: partial(Tensor.__getitem__, make(*SQUARE), make.mask(*SQUARE)),
    "gather": lambda make: partial(torch.gather, make(*ROWS), 1, make.indices(1024, *ROWS)),
    "equal": _on(lambda x: torch.equal(x, x), ROWS),
    "zeros": lambda make: partial(torch.zeros, ROWS, **make.place),
    "grouped product": _grouped_product,
}
SCALED: dict[str, Case] = {"_scaled_mm": _scaled_product, "_scaled_mm, MX scales": _product_with_block_scales}

CASES = [(ARITHMETIC, FLOATS), (MOVEMENT, (*FLOATS, FP8)), (SCALED, (FP8,))]

# Of 8 x 8 tensors: `x` is float32 and `half` is float16, both on the device, and `host` is on the CPU.
SMALL_CALLS = (
    "x + x",
    "half * 0.3",
    "x.add_(1)",
    "x @ x",
    "x.sum()",
    "x == x",
    "x[1:]",
    "half.float()",
    "x.shape",
    "x.data_ptr()",
    "host.to(device, copy=True)",
    "x.to('cpu', copy=True).numpy()",
    "torch.empty_like(x)",
    "torch.zeros(64, device=device)",
    "torch.randn(64, device=device)",
    "torch.equal(x, x)",
    "torch.testing.assert_close(x, x)",
)
