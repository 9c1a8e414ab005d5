"""A large cast to or from FP8 goes through a table, and gives what the CPU gives."""

import itertools

import pytest
import torch

from emu.runtime.torch.operators.casts import FP8

HALVES = (torch.float16, torch.bfloat16)
PAIRS = [*itertools.product(FP8, (*HALVES, torch.float32)), *itertools.product(HALVES, FP8)]
VIEWS = [
    lambda x: x,
    lambda x: x[1:-1],
    lambda x: x[1:],
    lambda x: x.view(64, 4, -1).permute(2, 0, 1),
    lambda x: x.view(64, -1)[:, 1::2].t(),
    lambda x: x[:256].expand(1, 128, 256),
]


def bits(tensor):
    return tensor.cpu().contiguous().view(torch.uint8)


@pytest.mark.parametrize(("source", "dtype"), PAIRS, ids=str)
def test_every_code_in_any_layout(gpu, source, dtype):
    codes = torch.randperm(1 << 16, generator=torch.Generator().manual_seed(0)).to(torch.int16).view(source)
    for view in VIEWS:
        expected, result = view(codes).to(dtype), view(codes.cuda()).to(dtype)
        assert result.is_cuda and (result.dtype, result.stride()) == (dtype, expected.stride())
        assert torch.equal(bits(result), bits(expected))
        assert torch.equal(bits(torch.empty_like(result).copy_(view(codes.cuda()))), bits(expected))


def test_large_fp8_tensors_are_compared_by_value(gpu):
    def ending_in(value):
        return torch.tensor([1.0] * 19_999 + [value], device="cuda").to(torch.float8_e4m3fn)

    assert torch.equal(ending_in(0.0), ending_in(-0.0))
    assert not torch.equal(ending_in(1.0), ending_in(2.0))
    assert not torch.equal(ending_in(torch.nan), ending_in(torch.nan))
