"""The exceptions that the emulator raises on purpose."""


class EmuError(Exception):
    """Base of every error that the emulator reports."""


class UsageError(EmuError, ValueError):
    """A wrong call: an unknown target, option or format, or an argument that does not fit."""


class UnsupportedError(EmuError):
    """The kernel needs something that is not emulated. Nothing is guessed in its place."""


class KernelFault(EmuError, RuntimeError):
    """The kernel did something wrong, such as an out-of-bounds access, and its launch was stopped."""


class UnverifiedWarning(UserWarning):
    """A result follows a rule that no measurement of the hardware supports, or a comparison passes with a doubt."""


class FindingWarning(UserWarning):
    """A check found a fault in a launch on a device that the program opened itself."""
