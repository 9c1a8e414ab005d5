import gc
import inspect

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import emu


def marked(kernel, mark="# fault"):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"test_faults.py:{first + next(number for number, line in enumerate(lines) if mark in line)}"


@triton.jit
def copy(source, out, shift):
    index = tl.program_id(0) * 256 + tl.arange(0, 256)
    values = tl.load(source + index + shift)  # fault
    tl.store(out + index, values)  # store


@triton.jit
def fetch(pointer):
    return tl.load(pointer + tl.arange(0, 64))  # fault


@triton.jit
def gather_rows(table, out):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(fetch(row)))  # call


def message(launch, kind=emu.KernelFault):
    with pytest.raises(kind) as caught:
        launch()
    return str(caught.value)


@pytest.mark.each_release
def test_report_names_everything(gpu, executor):
    text = message(lambda: copy[(4,)](torch.ones(840, device="cuda"), torch.ones(1024, device="cuda"), 0))
    for part in ("kernel copy", "out of bounds", marked(copy), "values = tl.load(", "program id (3, 0, 0)"):
        assert part in text
    assert "wave 1, lane 8" in text
    assert "source (3360 bytes); the access reaches 4 bytes past its end, at element 840 of 840" in text


def test_overrun_does_not_reach_the_neighbour_in_host_memory(gpu):
    arena = bytearray(4096)
    out, neighbour = np.frombuffer(arena, np.float32, 500), np.frombuffer(arena, np.float32, 500, 2000)
    text = message(lambda: copy[(2,)](np.ones(512, np.float32), out, 0))
    assert marked(copy, "# store") in text and "nearest argument: out" in text
    assert not neighbour.any()


@pytest.mark.parametrize("shift", [-3, -(2**33) - 1, 2**29 + 1, 2**45 + 1, 2**60 + 1])
def test_wild_offsets_fault_and_the_next_launch_works(gpu, shift):
    source, out = np.arange(256, dtype=np.float32), np.zeros(256, np.float32)
    text = message(lambda: copy[(1,)](source, out, shift))
    assert "out of bounds" in text and marked(copy) in text
    assert shift != -3 or "starts 12 bytes before its start" in text
    copy[(1,)](source, out, 0)
    assert (out == source).all()


def test_read_only_array_is_not_written(gpu):
    out = np.frombuffer(bytes(1024), np.float32)
    assert "read-only" in message(lambda: copy[(1,)](np.ones(256, np.float32), out, 0))
    assert not out.any()


def test_first_faulting_program_is_reported_on_any_number_of_threads():
    for threads in (1, 4):
        with emu.device(threads=threads):
            text = message(lambda: copy[(9000,)](np.ones(256 * 7000, np.int8), np.ones(256 * 9000, np.int8), 0))
        assert "program id (7000, 0, 0)" in text


def pointer_table(rows):
    return torch.tensor([row.data_ptr() for row in rows], device="cuda")


def test_pointer_table_reaches_live_tensors(gpu):
    # More tensors than there are widely spaced addresses.
    rows = [torch.full((64,), float(number), device="cuda") for number in range(9000)]
    out = torch.empty(9000, device="cuda")
    gather_rows[(9000,)](pointer_table(rows), out)
    assert torch.equal(out.cpu(), 64 * torch.arange(9000.0))


@pytest.mark.each_release
def test_overrun_through_a_pointer_table_shows_the_call_chain(gpu):
    rows = [torch.ones(64, device="cuda"), torch.ones(60, device="cuda")]
    text = message(lambda: gather_rows[(2,)](pointer_table(rows), torch.empty(2, device="cuda")))
    assert text.index(marked(fetch)) < text.index(marked(gather_rows, "# call"))
    assert "a tensor of 240 bytes that is not an argument" in text


@pytest.mark.parametrize("spoil", [list.clear, lambda rows: rows[0].untyped_storage().resize_(0)])
def test_dangling_pointer_is_a_fault(gpu, spoil):
    rows = [torch.ones(64, device="cuda")]
    table, out = pointer_table(rows), torch.empty(1, device="cuda")
    gather_rows[(1,)](table, out)
    spoil(rows)
    gc.collect()
    assert "no live tensor is near" in message(lambda: gather_rows[(1,)](table, out))


@triton.jit
def inline(out, TEXT: tl.constexpr):
    index = tl.arange(0, 64)
    value = tl.inline_asm_elementwise(TEXT, "=v,v", [index], tl.int32, is_pure=False, pack=1)  # fault
    tl.store(out + index, value)


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        ("v_lerp_u8 $0, $1, $1, $1", emu.UnsupportedError, "unknown instruction v_lerp_u8"),
        ("ds_read_b32 $0, $1 offset:4096", emu.KernelFault, "out of bounds in LDS"),
        ("scratch_load_dword $0, $1, off", emu.KernelFault, "out of bounds in scratch"),
        ("s_mov_b64 vcc, 64\ns_setpc_b64 vcc", emu.KernelFault, "jump to 0x40"),
        ("s_trap 2", emu.KernelFault, "trapped"),
    ],
)
def test_bad_assembly_is_reported_on_its_line(gpu, text, kind, words):
    report = message(lambda: inline[(1,)](np.zeros(64, np.int32), text), kind)
    assert words in report and marked(inline) in report


def test_unset_registers_hold_poison(gpu):
    out = np.zeros(64, np.int32)
    inline[(1,)](out, "v_mov_b32 $0, v100")
    assert np.isnan(out.view(np.float32)).all() and np.isnan(out.view(np.float16)).all()


def test_host_that_flushes_subnormals_is_refused(gpu):
    torch.set_flush_denormal(True)
    try:
        text = message(lambda: copy[(1,)](np.ones(256), np.ones(256), 0), emu.UnsupportedError)
    finally:
        torch.set_flush_denormal(False)
    assert "flushes subnormal" in text
