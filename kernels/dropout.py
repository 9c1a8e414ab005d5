"""Dropout that stores no mask: element i takes word i % 4 of the Philox4x32-10 block with counter i // 4."""

import numpy as np
import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Philox is integer arithmetic, and every float step is one correctly rounded operation.
TOLERANCE = 0.0


@triton.jit
def dropout_kernel(source, out, length, seed, rate, gain, BLOCK: tl.constexpr):
    first, second, third, fourth = tl.rand4x(seed, tl.program_id(0) * (BLOCK // 4) + tl.arange(0, BLOCK // 4))
    chance = tl.interleave(tl.interleave(first, third), tl.interleave(second, fourth))
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + index, index < length)
    tl.store(out + index, tl.where(chance >= rate, values * gain, 0.0), index < length)


def dropout(source: torch.Tensor, rate: float, seed: int) -> torch.Tensor:
    out = torch.empty_like(source)
    grid = (triton.cdiv(source.numel(), 1024),)
    dropout_kernel[grid](source, out, source.numel(), seed, rate, 1 / (1 - rate), BLOCK=1024)
    return out


def philox(counters: np.ndarray, key: int) -> np.ndarray:
    """Philox4x32-10 of each row of four 32-bit words, under a 64-bit key."""
    words = counters.astype(np.uint64)
    keys = np.array([key & 0xFFFFFFFF, key >> 32], np.uint32)
    for _ in range(10):
        products = words[:, [2, 0]] * np.array([0xCD9E8D57, 0xD2511F53], np.uint64)
        words[:, 0::2] = (products >> 32) ^ words[:, 1::2] ^ keys
        words[:, 1::2] = products & 0xFFFFFFFF
        keys += np.array([0x9E3779B9, 0xBB67AE85], np.uint32)
    return words.astype(np.uint32)


def reference(source: torch.Tensor, rate: float, seed: int) -> torch.Tensor:
    values = source.cpu().numpy()
    counters = np.outer(np.arange(triton.cdiv(values.size, 4)), [1, 0, 0, 0])
    words = philox(counters, seed).ravel()[: values.size].reshape(values.shape)
    # tl.rand folds a word to 31 bits, and scales it by just under 2**-31 so that it never gives 1.
    chance = np.minimum(words, ~words).astype(np.float32) * np.nextafter(np.float32(2.0**-31), np.float32(0))
    return torch.from_numpy(np.where(chance >= np.float32(rate), values * np.float32(1 / (1 - rate)), 0)).double()


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(37, 781, device="cuda"), 0.3, 0x123456789ABCDEF
    verify("dropout", dropout(*inputs), reference(*inputs), TOLERANCE)
