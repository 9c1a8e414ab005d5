"""An emulated GPU, and the blocks of the program that are open: which device is in use, and who observes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from emu.checks.findings import Finding
from emu.errors import UsageError
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses
from emu.machine.observers.observer import Observer
from emu.runtime.launch.record import LaunchRecord
from emu.runtime.options import Options


class Reporter(Observer, Protocol):
    """A front end's observer, which also takes the findings of its own device."""

    def add_finding(self, finding: Finding) -> None: ...


class Device:
    """What `with emu.device(...)` gives."""

    def __init__(self, options: Options, reporter: Reporter | None, addresses: Addresses) -> None:
        self.target = options.target.name
        self.launches: list[LaunchRecord] = []  # the latest ones, oldest first
        self._options, self._reporter = options, reporter
        self._addresses = addresses  # a replay has memory of its own


@dataclass(frozen=True, eq=False)
class _Scope:
    observers: tuple[Observer, ...]
    device: Device | None
    is_private: bool


# Innermost last. All threads see them, as they would a real device: Triton has one driver for the process.
_scopes: list[_Scope] = []


@contextmanager
def observing(*observers: Observer, device: Device | None = None, is_private: bool = False) -> Iterator[None]:
    """The observers see each launch inside the block, on any device. `device` becomes the active one.

    The launches of a private block are our own and not the program's, so nothing else observes or records them.
    """
    _scopes.append(scope := _Scope(observers, device, is_private))
    try:
        yield
    finally:
        _scopes.remove(scope)


def _innermost_device() -> Device | None:
    for scope in reversed(_scopes):
        if scope.device:
            return scope.device
    return None


def is_emulating() -> bool:
    return _innermost_device() is not None


def active_device() -> Device:
    if (device := _innermost_device()) is None:
        raise UsageError("no emulated device is active; this needs to be inside `with emu.device(...)`")
    return device


def active_options() -> Options:
    return active_device()._options


def is_replaying() -> bool:
    device = _innermost_device()
    return device is not None and device._addresses is not DEVICE_ADDRESSES


def is_private() -> bool:
    return any(scope.is_private for scope in _scopes)


def active_observers() -> list[Observer]:
    """Those that came with a device also see the devices that are opened inside it, apart from replays."""
    scopes = _scopes
    if is_private():
        scopes = [scope for scope in scopes if scope.is_private]
    elif is_replaying():
        scopes = [scope for scope in scopes if scope.device in (None, active_device())]
    return list({id(observer): observer for scope in scopes for observer in scope.observers}.values())
