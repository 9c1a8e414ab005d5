import gc
import resource

import pytest
import torch
import triton
import triton.language as tl

import emu

MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture
def in_use(gpu):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return lambda ask=torch.cuda.memory_allocated: ask() - before


def test_memory_follows_storages(in_use):
    x = torch.empty(MIB, device="cuda")
    view, small = x[:1], torch.ones(1).cuda()
    host = x.cpu()
    del x
    assert in_use() == in_use(torch.accelerator.memory_allocated) == 4 * MIB + 512 and not host.is_cuda
    del view, small
    assert in_use() == 0
    assert in_use(torch.cuda.max_memory_allocated) == in_use(torch.cuda.memory_reserved) == 4 * MIB + 512
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert in_use(torch.cuda.max_memory_allocated) == in_use(torch.cuda.memory_reserved) == 0


def test_resizing_is_counted(in_use):
    x = torch.empty(0, device="cuda")
    x.resize_(MIB)
    assert in_use() == 4 * MIB
    x.untyped_storage().resize_(0)
    assert in_use() == 0 and x.is_cuda


def test_the_peak_has_a_gpus_temporaries_but_not_ours(in_use):
    x = torch.ones(MIB, dtype=torch.half, device="cuda")
    torch.nn.functional.softsign(x)  # x / (|x| + 1) holds two more at a time
    x.exp()
    assert in_use(torch.cuda.max_memory_allocated) == 3 * 2 * MIB


def test_tensors_saved_for_the_backward_pass_are_counted(in_use):
    x = torch.ones(MIB, device="cuda", requires_grad=True)
    loss = x.exp().sum()
    assert in_use() == 2 * 4 * MIB + 512
    loss.backward()
    assert in_use() == 2 * 4 * MIB + 512  # the gradient has taken the place of what was saved


def test_summary_and_free_memory(in_use):
    free, total = torch.cuda.mem_get_info()
    x = torch.empty(GIB, dtype=torch.int8, device="cuda")
    assert torch.cuda.mem_get_info() == (free - x.nbytes, total)
    assert total == torch.cuda.get_device_properties(0).total_memory
    assert "Allocated memory" in torch.cuda.memory_summary()
    assert torch.cuda.memory_stats()["requested_bytes.large_pool.current"] >= GIB


TOO_LARGE = {
    "empty": lambda: torch.empty(1 << 40, device="cuda"),
    "ones": lambda: torch.ones(1 << 40, device="cuda"),
    "result": lambda: torch.ones(1 << 20, 1, device="cuda") + torch.ones(1 << 20, device="cuda"),
    "copy": lambda: torch.ones(1).expand(1 << 40).cuda(),
    "storage": lambda: torch.UntypedStorage(1 << 40, device="cuda"),
    "together": lambda: [torch.empty(25 * GIB, device="cuda") for _ in range(2)],
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_more_than_the_card_holds(name, in_use):
    with pytest.raises(torch.OutOfMemoryError, match=r"HIP out of memory. Tried to allocate .* capacity of 192.00 GiB"):
        TOO_LARGE[name]()
    gc.collect()
    assert in_use() == 0 and torch.cuda.memory_stats()["num_ooms"] == 1


def test_a_process_can_be_held_to_a_fraction(in_use):
    torch.cuda.set_per_process_memory_fraction(0.01)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(GIB, device="cuda")


@triton.jit
def copy_last_rows(source, destination, stride):
    offsets = (tl.program_id(0).to(tl.int64) + 98) * stride + tl.arange(0, 64)
    tl.store(destination + offsets, tl.load(source + offsets) + 1)


@pytest.mark.parametrize("options", [{}, {"check": "all"}, {"engine": "tl"}], ids=str)
def test_huge_tensors_cost_only_the_pages_that_are_touched(options):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()

    gc.collect()
    with emu.device("gfx942", **options):
        before = resident()
        source = torch.zeros(100, 800 * MIB, dtype=torch.int8, device="cuda")
        destination = torch.empty_like(source)
        source[-1, :64] = 6
        copy_last_rows[(2,)](source, destination, source.stride(0))
        assert destination[-2:, :64].tolist() == [[1] * 64, [7] * 64]
        assert resident() - before < GIB
        destination.untyped_storage().resize_(0)
