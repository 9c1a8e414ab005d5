import torch
import triton
import triton.language as tl


@triton.jit
def double(x):
    at = x + tl.arange(0, 256)
    tl.store(at, 2 * tl.load(at))


def test_double():
    x = torch.ones(256, device="cuda")
    double[(1,)](x)
    assert (x == 2).all()


if __name__ == "__main__":
    test_double()
