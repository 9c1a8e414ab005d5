"""The differences that are known. docs/torch.md lists the same operators, with the same reasons."""

from typing import NamedTuple


class Known(NamedTuple):
    reason: str
    kinds: tuple[str, ...]
    names: str


KNOWN = (
    Known(
        "The jiterator compiles C++ for the GPU, and is not emulated",
        ("fails",),
        "jiterator_unary jiterator_binary jiterator_binary_return_by_ref jiterator_2inputs_2outputs "
        "jiterator_4inputs_with_extra_args",
    ),
    Known("A GPU has no half-precision kernel either", ("fails",), "nn.CTCLoss"),
    Known(
        "The strides are those of the GPU's fused kernel. A CPU build's fake tensors know only the math back end",
        ("strides",),
        "nn.functional.scaled_dot_product_attention",
    ),
    Known(
        "For one sample without a batch, the fake result has one dimension, and the kernel's has none",
        ("shape",),
        "nn.MultiLabelMarginLoss",
    ),
    Known(
        "An FP8 result saturates where the CPU's overflows. This has not been checked on a GPU",
        ("values",),
        "torch._scaled_mm",
    ),
    Known("The ends of the range are rounded to bfloat16, as on a GPU", ("values",), "logspace.tensor_overload"),
    Known(
        "A gradient that should be zero has float32's rounding error, which can exceed 1e-5",
        ("gradients",),
        "cov native_layer_norm nn.functional.layer_norm",
    ),
    Known(
        "Fused attention rounds at other points than the CPU's does, and the backward pass magnifies that",
        ("gradients",),
        "nn.functional.scaled_dot_product_attention nn.Transformer nn.TransformerEncoder nn.TransformerEncoderLayer "
        "nn.TransformerDecoderLayer",
    ),
)


def reason_for(name: str, kind: str) -> str | None:
    return next((known.reason for known in KNOWN if kind in known.kinds and name in known.names.split()), None)
