"""The `device` check. Which mixtures a GPU refuses is taken from torch's fake tensors, where they model it."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

import emu
from tests.support.commands import run_module


def findings_of(call, check="device", target="gfx942"):
    with emu.device(target, check=check), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", emu.FindingWarning)
        call(torch.ones(2, 2, device="cuda"), torch.ones(2, 2))
    return [str(each.message) for each in caught if each.category is emu.FindingWarning]


MODELLED = {
    "add": lambda device, host: device + host,
    "reflected": lambda device, host: host * device,
    "keyword": lambda device, host: torch.add(device, other=host),
    "out": lambda device, host: torch.neg(device, out=host),
    "list": lambda device, host: torch.stack([device, host]),
    "operator": lambda device, host: torch.ops.aten.mm.default(device, host),
    "function in Python": lambda device, host: F.mse_loss(device, host),
    "mask": lambda device, host: device.masked_fill(host > 0, 1),
    "one element": lambda device, host: device + host.new_ones(1),
    "no dimensions": lambda device, host: device + host.sum(),
    "only a shape": lambda device, host: device.view_as(host),
    "both on the host": lambda device, host: host + host,
    "lists": lambda device, host: torch._foreach_copy_([device], [host]),
}


@pytest.mark.parametrize("name", MODELLED)
def test_a_finding_is_what_fake_tensors_refuse(name):
    with FakeTensorMode():
        try:
            MODELLED[name](torch.ones(2, 2, device="cuda"), torch.ones(2, 2))
            is_refused = False
        except RuntimeError as error:
            assert "device" in str(error).lower()
            is_refused = True
    assert len(findings_of(MODELLED[name])) == is_refused


ROWS = torch.tensor([1, 0])
# By ATen/native/TensorAdvancedIndexing.cpp: indices may be on the host, and values must be beside their tensor.
INDEXING = {
    "indices on the host": (lambda device, host: device[ROWS], 0),
    "indices on the device": (lambda device, host: host[ROWS.cuda()], 1),
    "one index on the device": (lambda device, host: host[ROWS.cuda()[0]], 0),
    "a copy to a view": (lambda device, host: device.__setitem__((slice(None), 0), host[0]), 0),
    "a copy from the device": (lambda device, host: host.__setitem__(0, device[0]), 0),
    "scattered values": (lambda device, host: device.__setitem__(ROWS, host), 1),
    "scattered by a list": (lambda device, host: host.__setitem__([1, 0], device), 1),
    "scattered beside": (lambda device, host: device.index_put_((ROWS,), device.clone()), 0),
    "a size": (lambda device, host: device.repeat(ROWS[:1], 1), 0),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indexing(name):
    call, count = INDEXING[name]
    assert len(findings_of(call)) == count


def test_moving_a_model_and_training_it_is_sound():
    def train(device, host):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        state = {name: value.clone() for name, value in model.state_dict().items()}
        model.cuda().load_state_dict(state)
        optimiser = torch.optim.Adam(model.parameters())
        model(host.requires_grad_().to(device)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        torch.nn.LSTM(2, 2).cuda()(torch.nn.utils.rnn.pack_sequence([device[:1], device], enforce_sorted=False))

    assert findings_of(train) == []


def test_a_finding_names_the_programs_line_and_not_torchs():
    def forgetful(device, host):
        torch.nn.Linear(2, 3)(device)

    [finding] = findings_of(forgetful, target="sm90")
    assert "torch.nn.Linear(2, 3)(device)" in finding.splitlines()[2] and "shape (3, 2)" in finding
    assert findings_of(forgetful, check=None) == []


def test_a_comment_suppresses_it():
    assert findings_of(lambda device, host: device + host) and not findings_of(
        lambda device, host: device + host  # emu: ignore[device]
    )


SCRIPT = """
import emu, torch, triton, triton.language as tl

@triton.jit
def fill(out, unused):
    tl.store(out, 1)

fill[(1,)](torch.zeros(1).pin_memory(), torch.empty(0))
with emu.device(check="device"):
    fill[(1,)](torch.zeros(1), None)
fill[(1,)](torch.zeros(1, device="cuda"), torch.zeros(1))
"""


@pytest.mark.parametrize("engine", ["isa", "tl"])
def test_a_front_end_finds_a_cpu_tensor_that_a_kernel_is_given(engine, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_module(["emu", "run", "--engine", engine, "--check", "device", "script.py"], tmp_path)
    assert done.returncode == 1 and done.stderr.count("is a CPU tensor") == 1
    assert "device: kernel fill: argument unused" in done.stderr and "script.py:11" in done.stderr
