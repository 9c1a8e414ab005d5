"""Launches and operators on two streams need a wait between them."""

import warnings

import pytest
import torch
import triton
import triton.language as tl

import emu


@triton.jit
def double(x, out, start, stride):
    i = start + stride * tl.arange(0, 64)
    values = tl.load(x + i)  # read
    tl.store(out + i, 2 * values)  # write


def races(program):
    with warnings.catch_warnings(record=True) as caught, emu.device("gfx942", check="race"):
        warnings.simplefilter("always")
        tensors = [torch.ones(128, device="cuda") for _ in range(3)]
        torch.cuda.synchronize()
        program(*tensors, torch.cuda.Stream())
    return [str(item.message) for item in caught if item.category is emu.FindingWarning]


WORK = {
    "kernel": lambda source, destination: double[(1,)](source, destination, 0, 1),
    "operator": lambda source, destination: torch.mul(source, 2, out=destination),
}


def by_event(side):
    side.wait_event(torch.cuda.current_stream().record_event())


def through_a_third(side):
    (third := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    side.wait_stream(third)


WAITS = {
    "stream": lambda side: side.wait_stream(torch.cuda.current_stream()),
    "event": by_event,
    "third": through_a_third,
    "device": lambda side: torch.cuda.synchronize(),
    "host": lambda side: torch.cuda.current_stream().synchronize(),
    "host event": lambda side: torch.cuda.current_stream().record_event().synchronize(),
    "item": lambda side: torch.ones(1, device="cuda").item(),
    "cpu": lambda side: torch.ones(1, device="cuda").cpu(),
    "tolist": lambda side: torch.ones(1, device="cuda").tolist(),
}


def chain(first, second, between):
    def program(a, b, c, side):
        WORK[first](a, b)
        between(side)
        with torch.cuda.stream(side):
            WORK[second](b, c)

    return races(program)


@pytest.mark.parametrize("first", WORK)
@pytest.mark.parametrize("second", WORK)
def test_a_read_on_another_stream_races(first, second):
    (finding,) = chain(first, second, lambda side: torch.cuda.current_stream().wait_stream(side))
    assert ("# write" in finding, "# read" in finding) == (first == "kernel", second == "kernel")
    assert "the default stream" in finding and "wait_stream" in finding and __file__ in finding


@pytest.mark.parametrize("wait", WAITS)
def test_any_kind_of_wait_orders_them(wait):
    assert not chain("kernel", "operator", WAITS[wait])


def test_an_event_covers_only_what_came_before_it():
    def program(a, b, c, side):
        event = torch.cuda.current_stream().record_event()
        b.add_(1)
        with torch.cuda.stream(side):
            event.wait()
            b.cpu()

    assert len(races(program)) == 1


def test_an_input_must_not_be_overwritten_while_it_is_read():
    def program(a, b, c, side):
        with torch.cuda.stream(side):
            double[(1,)](a, b, 0, 1)
        a[64:].zero_()
        a[63:].zero_()

    (finding,) = races(program)
    assert "written by zero" in finding and "read by double" in finding


def test_streams_may_share_an_input_and_interleave_their_outputs():
    def program(a, b, c, side):
        double[(1,)](a, b, 0, 2)
        c[::2] = 5
        with torch.cuda.stream(side):
            double[(1,)](a, b, 1, 2)
            double[(1,)](a, c, 1, 2)

    assert not races(program)


def test_a_backward_pass_and_a_graph_bring_their_own_waits():
    def program(a, b, c, side):
        with torch.cuda.stream(side):
            loss = (a.requires_grad_() * b).sum()
        loss.backward()
        with torch.cuda.stream(side), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            double[(1,)](b, c, 0, 1)
        graph.replay()

    assert not races(program)
