"""The device's own random generator. Its numbers repeat for a seed, but are not those that a GPU would draw."""

import re
from collections.abc import Callable
from typing import Any

import torch

from emu.runtime.patches import Patches
from emu.runtime.torch_device.placement import CUDA, names_device

_HostGenerator = torch.Generator
_DRAWS = re.compile(
    r"rand|normal_?$|uniform_$|bernoulli|multinomial|poisson$|dropout|exponential|geometric|cauchy|gumbel|rrelu|gamma$"
)
_default = _HostGenerator()


class DeviceGenerator(_HostGenerator):
    device = CUDA


class _GeneratorType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(metaclass=_GeneratorType):
    """In place of `torch.Generator`."""

    def __new__(cls, device: Any = "cpu") -> Any:
        with torch._C.DisableTorchFunction():
            return DeviceGenerator() if names_device(device) else _HostGenerator(device)


def draws_numbers(function: Any) -> bool:
    return bool(_DRAWS.search(getattr(function, "__name__", "")))


def draw_on_device(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Many of these take no generator, so the host's lends itself.
    host_state = torch.default_generator.get_state()
    torch.default_generator.set_state(_default.get_state())
    try:
        return function(*args, **kwargs)
    finally:
        _default.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(host_state)


def install(patches: Patches) -> None:
    _default.manual_seed(torch.initial_seed())
    patches.set(torch, "Generator", Generator)
    patches.set(torch.cuda, "default_generators", (_default,))
    functions: dict[str, Callable[..., Any]] = {
        "manual_seed": lambda seed: _default.manual_seed(int(seed)),
        "manual_seed_all": lambda seed: _default.manual_seed(int(seed)),
        "seed": _default.seed,
        "seed_all": _default.seed,
        "initial_seed": _default.initial_seed,
        "get_rng_state": lambda device=None: _default.get_state(),
        "get_rng_state_all": lambda: [_default.get_state()],
        "set_rng_state": lambda new_state, device=None: _default.set_state(new_state),
        "set_rng_state_all": lambda new_states: _default.set_state(next(iter(new_states))),
    }
    for name, function in functions.items():
        patches.set(torch.cuda, name, function)
        patches.set(torch.cuda.random, name, function)
