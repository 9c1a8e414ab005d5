"""Routes each token to its best experts, and multiplies each expert's ragged group of tokens by that expert's matrix.

The tokens (tokens, K) and the matrices (experts, K, N) are bfloat16; the finite logits and the result are float32.
"""

import math

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Products of bfloat16 values are exact, which leaves up to 128 float32 additions to sums near 1.
TOLERANCE = 128 * 2.0**-24


@triton.jit
def route_kernel(
    logits, gates, counts, members, T, E, CHOICES: tl.constexpr, BLOCK: tl.constexpr, BLOCK_E: tl.constexpr
):
    token = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    expert = tl.arange(0, BLOCK_E)[None, :]
    inside = token < T
    scores = tl.load(logits + token[:, None] * E + expert, inside[:, None] & (expert < E), other=-float("inf"))
    left = scores
    for choice in range(CHOICES):
        best = tl.argmax(left, 1)
        left = tl.where(expert == best[:, None], -float("inf"), left)
        # The order within a group varies, but a token's result does not depend on its place.
        place = tl.atomic_add(counts + best, 1, inside, sem="relaxed")
        tl.store(members + best * T + place, token * CHOICES + choice, inside)
    weights = tl.where(left == scores, 0.0, tl.exp(scores - tl.max(scores, 1)[:, None]))
    tl.store(gates + token[:, None] * E + expert, weights / tl.sum(weights, 1)[:, None], inside[:, None] & (expert < E))


@triton.jit
def grouped_matmul_kernel(
    tokens, matrices, gates, counts, members, out, T, E, N, K,
    CHOICES: tl.constexpr, BLOCK: tl.constexpr, BLOCK_E: tl.constexpr,
):  # fmt: skip
    # The groups' tiles are numbered end to end, so a tile's expert is the number of groups that end before it.
    candidate = tl.arange(0, BLOCK_E)
    tiles = tl.cdiv(tl.load(counts + candidate, candidate < E, other=0), BLOCK)
    is_earlier = tl.cumsum(tiles, 0) <= tl.program_id(0)
    expert = tl.sum(is_earlier.to(tl.int32), 0)
    if expert >= E:
        return
    place = (tl.program_id(0) - tl.sum(tl.where(is_earlier, tiles, 0), 0)) * BLOCK + tl.arange(0, BLOCK)[:, None]
    inside = place < tl.load(counts + expert)
    member = tl.load(members + expert * T + place, inside, other=0)
    token = member // CHOICES
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        rows = tl.load(tokens + token * K + k[None, :], inside & (k[None, :] < K), other=0.0)
        matrix = tl.load(matrices + (expert * K + k[:, None]) * N + column, (k[:, None] < K) & (column < N), other=0.0)
        total = tl.dot(rows, matrix, total)
    total *= tl.load(gates + token * E + expert, inside)
    tl.store(out + member * N + column, total, inside & (column < N))


def mixture_of_experts(
    tokens: torch.Tensor, logits: torch.Tensor, matrices: torch.Tensor, choices: int
) -> torch.Tensor:
    """The products with each token's best `choices` experts, weighted by the softmax of those experts' logits."""
    t, (e, k, n) = len(tokens), matrices.shape
    if not 0 < choices <= e:
        raise ValueError(f"choices must be from 1 to {e}, not {choices}")
    gates = torch.empty_like(logits)
    counts = torch.zeros(e, dtype=torch.int32, device=tokens.device)
    members = torch.empty(e, t, dtype=torch.int32, device=tokens.device)
    out = torch.empty(t, choices, n, device=tokens.device)
    sizes = {"CHOICES": choices, "BLOCK": 32, "BLOCK_E": triton.next_power_of_2(e)}
    route_kernel[(triton.cdiv(t, 32),)](logits, gates, counts, members, t, e, **sizes)
    # Each group may end in a partial tile. Allowing for that saves reading the counts back.
    grid = (t * choices // 32 + e, triton.cdiv(n, 32))
    grouped_matmul_kernel[grid](tokens, matrices, gates, counts, members, out, t, e, n, k, **sizes)
    return out.sum(1)


def reference(tokens: torch.Tensor, logits: torch.Tensor, matrices: torch.Tensor, choices: int) -> torch.Tensor:
    scores, experts = (part[:, :choices] for part in logits.cpu().double().sort(descending=True, stable=True))
    return torch.einsum("tc,tk,tckn->tn", scores.softmax(1), tokens.cpu().double(), matrices.cpu().double()[experts])


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(131, 72, dtype=torch.bfloat16, device="cuda")
    w = torch.randn(6, 72, 40, dtype=torch.bfloat16, device="cuda") / math.sqrt(72)
    inputs = x, torch.randn(131, 6, device="cuda"), w, 2
    verify("mixture of experts", mixture_of_experts(*inputs), reference(*inputs), TOLERANCE)
