"""A whole program with one vector add, which the benchmark starts under `emu run` and under the interpreter."""

import os

import torch

from kernels.vector_add import vector_add

if __name__ == "__main__":
    x, y = torch.randn(2, 1 << 20, device="cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda")
    assert torch.equal(vector_add(x, y), x + y)
