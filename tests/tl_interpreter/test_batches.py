"""Programs that run at once, and recipes, against Triton's front end run for one program after another."""

import gc
import runpy
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import emu
from emu.machine.observers.observer import Hooks
from emu.runtime.active import observing
from emu.tl_interpreter.batches.runner import Batches
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.language import Language
from emu.tl_interpreter.launch import Variant
from tests.support.marks import slow
from tools.fuzz.generator import RandomKernel

TARGETS = ("gfx942", "sm90", "gfx950", "gfx1201", "gfx1250")


class OneAtATime(Variant):
    def observe(self, work):
        return Hooks()

    def language(self, call, program):
        return Language(call.builder(Builder, program), call.backend.get_module_map())


@pytest.fixture
def batched(monkeypatch):
    """The size of each batch that has run to its end."""
    sizes, run = [], Batches.run

    def counting(batches, order, on_done):
        return run(batches, order, lambda count: (sizes.append(count), on_done(count)))

    monkeypatch.setattr(Batches, "run", counting)
    return sizes


def both_ways(kernel, grid, *arguments, target="gfx942", seed=0, **options):
    """Requires the same memory, counts and fault. Returns the arguments and the fault."""
    outcomes = []
    for variant in (OneAtATime(), Hooks()):
        own = [item.copy() if isinstance(item, np.ndarray) else item for item in arguments]
        ends, fault = [], None
        with emu.device(target, engine="tl", seed=seed), observing(variant, Hooks(on_end=ends.append)):
            try:
                kernel[grid](*own, **options)
            except (emu.EmuError, triton.CompilationError) as error:
                fault = [line for line in str(error).splitlines() if "0x" not in line]
        memory = [item.tobytes() for item in own if isinstance(item, np.ndarray)]
        outcomes.append((fault, [end.counts for end in ends], memory))
    assert outcomes[0] == outcomes[1]
    return own, fault


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("first", [0, *map(slow, range(40, 200, 40))])
def test_random_kernels(first, tmp_path, batched):
    for seed in range(first, first + 40):
        kernel = RandomKernel(seed, programs=8 + seed % 5)
        (path := tmp_path / f"kernel_{seed}.py").write_text(kernel.source())
        function, target = runpy.run_path(str(path))["kernel"], TARGETS[seed % len(TARGETS)]
        both_ways(function, kernel.grid, *kernel.arguments.values(), target=target, seed=seed % 3, **kernel.options)
    assert len(batched) >= 30


@triton.jit
def share(x, out, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 4)
    own = me * 4 + i
    if HOW == "in place":
        tl.store(x + own, tl.load(x + own) * 2)
    elif HOW == "read the next":
        tl.store(x + own, tl.load(x + own + 4) + 1)
    elif HOW == "read the last":
        tl.store(x + own + 4, tl.load(x + own) + 1)
    elif HOW == "read back":
        tl.store(x + own, 1.5)
        tl.store(out + own, tl.load(x + own))
    elif HOW == "read a byte back":
        tl.store(x + own, 1.5)
        tl.store(out + own, tl.load(x.to(tl.pointer_type(tl.int8)) + own * 4 + 3))
    elif HOW == "first writes for all":
        value = tl.load(x + i)
        if me == 0:
            tl.store(x + i, value + 1)
        tl.store(out + own, value)
    elif HOW == "overwrite":
        tl.store(out + i + me % 3, tl.load(x + own))
        if me % 2:
            tl.store(out + i, me)
    elif HOW == "add":
        for turn in range(1 + me % 3):
            tl.atomic_add(out + i // 2, tl.load(x + own) * (turn + 1), i != me % 4)
    elif HOW == "add and store":
        tl.atomic_add(out + i, tl.load(x + own))
        tl.store(out + me % 4, 0.25, me % 7 == 0)
    elif HOW == "add and read":
        tl.atomic_add(out + i, 1.0)
        tl.store(x + own, tl.load(out + i))
    elif HOW == "ticket":
        tl.store(x + tl.atomic_add(out, 1.0).to(tl.int32), me)
    elif HOW == "short while":
        count = me % 4
        while count > 0:
            tl.store(out + me * 4 + count, count)
            count -= 1
    elif HOW == "long while":
        count = 0
        while count < 16 + me % 2 * 16:
            count += 1
        tl.store(out, me)
    elif HOW == "lock":
        lock = out.to(tl.pointer_type(tl.int32)) + 9
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + i, tl.load(out + i) + tl.load(x + own))
        tl.atomic_xchg(lock, 0)
    elif HOW == "shifted loop":
        for index in range(me * 3 + 6, me * 3, -2):
            tl.store(out + index, me)


WAYS = dict.fromkeys(("in place", "overwrite", "add", "short while", "shifted loop", "read the next"), True)
WAYS |= dict.fromkeys(("read the last", "read back", "read a byte back", "first writes for all"), False)
WAYS |= dict.fromkeys(("add and store", "add and read", "ticket", "long while", "lock"), False)


@pytest.mark.each_release
@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize("how", WAYS)
def test_programs_that_share_memory(how, seed, batched):
    x = np.random.default_rng(1).normal(size=404).astype(np.float32)
    _, fault = both_ways(share, (100,), x, np.zeros(404, np.float32), how, seed=seed)
    assert fault is None
    if not seed:
        assert batched == [100] * WAYS[how]


@triton.jit
def pass_on(source, out):
    tl.store(out + tl.program_id(0) + 1, tl.load(source + tl.program_id(0)) + 1)


def test_two_tensors_of_one_buffer():
    buffer = np.zeros(9, np.int32)
    with emu.device("gfx942", engine="tl", check=""):
        pass_on[(8,)](torch.from_numpy(buffer), torch.from_numpy(buffer))
    assert buffer.tolist() == list(range(9))


@triton.jit
def count_to_the_last(counts):
    total = 0
    for _ in range(tl.load(counts + tl.program_id(0))):
        total += 1
    tl.store(counts + tl.program_id(0) + 1, total + 1)


def test_a_bound_that_is_not_yet_written_is_not_run_to():
    (counts,), _ = both_ways(count_to_the_last, (8,), np.array([0] + [2**31 - 1] * 8, np.int32))
    assert counts.tolist() == list(range(9))


@triton.jit
def copy(x, out, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(out + i, tl.load(x + i) + 1)


def test_a_fault_names_its_program_and_leaves_the_earlier_ones_results(batched):
    (_, out, _), fault = both_ways(copy, (20,), np.ones(17 * 2**14 + 5, np.int8), np.zeros(20 * 2**14, np.int8), 2**14)
    assert any("program id (17, 0, 0), element [5]" in line for line in fault)
    assert np.count_nonzero(out) == 17 * 2**14 and batched


@triton.jit
def square(x, out):
    i = tl.program_id(0) % 64 * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + i) * tl.load(x + i))


def test_memory_does_not_grow_with_the_grid():
    def peak(programs):
        tracemalloc.start()
        square[(programs,)](x, out)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    x, out = np.ones((2, 64 * 1024), np.float32)
    with emu.device("gfx942", engine="tl"):
        peak(4)
        assert peak(5000) < 1.5 * peak(500)


@triton.jit
def sum_of_nans(x, y, out):
    i = tl.program_id(0) * 2 + tl.arange(0, 2)
    tl.store(out + i, tl.load(x + i) + tl.load(y))
    tl.store(out + 128 + i, tl.maximum(tl.load(x + i), tl.load(y)))


def test_the_same_of_two_nans_survives():
    x, y = (np.full(128, code, np.uint32).view(np.float32) for code in (0x7FC00001, 0xFFC00002))
    both_ways(sum_of_nans, (64,), x, y, np.zeros(256, np.float32))


@triton.jit
def tell(x, call: tl.constexpr, HOW: tl.constexpr):
    tl.store(x + tl.program_id(0), 1)
    if HOW == "print":
        print(tl.program_id(0))
    elif HOW == "device_print":
        tl.device_print("id", tl.program_id(0))
    elif HOW == "text":
        call(f"{tl.program_id(0)}")
    elif HOW == "constant":
        call("again")


@pytest.mark.parametrize("how", ["print", "device_print", "text", "constant"])
def test_each_program_prints_and_calls_python_for_itself(how, capsys):
    with emu.device("gfx942", engine="tl"):
        tell[(5,)](np.zeros(5, np.int32), lambda text: print(text), how)
    last_words = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert last_words == (["again"] * 5 if how == "constant" else list("01234"))


@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b) + tl.program_id(0) * 0


@triton.jit
def shapes(x, out, HOW: tl.constexpr):
    me, i = tl.program_id(0) + 4 * tl.program_id(1), tl.arange(0, 16)
    places = me * 256 + i[:, None] * 16 + i[None, :]
    tile = tl.load(x + places)
    if HOW == "sort":
        tile = tl.sort(tile, 1) + tl.flip(tile, 0)
    elif HOW == "histogram":
        tile += tl.histogram(tl.ravel(tile), 16, tl.ravel(places) % 3 == 0)[None, :]
    elif HOW == "halves":
        even, odd = tl.split(tl.reshape(tile, 16, 8, 2))
        first, second = tl.split(tl.join(me, me * 7))
        tile = tl.interleave(odd + first, even * second)
    elif HOW == "whole":
        tile += tl.argmax(tl.ravel(tile), 0) + tl.sum(tile) + tl.reduce(tile, 0, larger, keep_dims=True)
    elif HOW == "random":
        tile = tl.randint(me, places).to(tl.int32)
    elif HOW == "descriptor":
        tiles = tl.make_tensor_descriptor(x + me % 2 * 16, [250, 16], [16, 1], [16, 16])
        tile = tiles.load([me * 16, me % 3 * 4])
    elif HOW == "scaled":
        codes, scales = (
            tl.join(tile, tile.T).reshape(16, 32).to(tl.uint8),
            (120 + tl.max(tile, 1)[:, None]).to(tl.uint8),
        )
        tile = tl.dot_scaled(codes, scales, "e4m3", codes.T, None, "e4m3").to(tl.int32, bitcast=True)
    tl.store(out + places, tile)


@pytest.mark.each_release
@pytest.mark.parametrize("how", ["sort", "histogram", "halves", "whole", "random", "descriptor", "scaled"])
def test_as_many_programs_as_a_tile_has_rows(how, batched):
    x = np.random.default_rng(0).integers(0, 20, 4096, np.int32)
    _, fault = both_ways(shapes, (4, 4), x, np.zeros_like(x), how)
    assert (fault, batched) == (None, [16])


@triton.jit
def scale(x, FACTOR: tl.constexpr):
    tl.store(x, tl.load(x) * FACTOR)


def test_recipes_tell_equal_constants_apart():
    for factor in (0.0, -0.0, 1, True, 1.0):
        both_ways(scale, (1,), np.array([3.0], np.float32), factor)
        both_ways(scale, (1,), np.array([2**24 + 1], np.int32), factor)


@triton.jit
def deprecated(x):
    tl.store(x + tl.arange(0, 2), max(tl.arange(0, 2), 1) + tl.view(tl.arange(0, 2), [2]))


def test_a_warning_comes_with_each_launch():
    with emu.device("gfx942", engine="tl"):
        for _ in range(2):
            with warnings.catch_warnings(record=True, action="always") as given:
                deprecated[(1,)](np.zeros(2, np.int32))
            assert sum("view is deprecated" in str(warning.message) for warning in given) == 1


@pytest.mark.parametrize("programs", [1, 8])
def test_a_launch_lets_go_of_its_tensors_without_a_collection(programs):
    with emu.device("gfx942", engine="tl"):
        gc.collect()
        gc.disable()
        try:
            before = torch.cuda.memory_allocated()
            copy[(programs,)](torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda"), 8)
            assert torch.cuda.memory_allocated() == before
        finally:
            gc.enable()
