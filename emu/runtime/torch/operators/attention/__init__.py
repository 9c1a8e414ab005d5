"""A GPU's attention: which back end takes a call, and the operators of the fused ones."""

from emu.runtime.torch.operators.attention import cudnn, efficient, flash, front  # noqa: F401
