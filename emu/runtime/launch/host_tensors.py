"""The `device` check for a launch: a CPU tensor among its arguments, which a GPU refuses."""

import warnings

from emu.checks.findings import Finding
from emu.machine.observers.observer import Work
from emu.runtime.options import Options
from emu.runtime.reporting import calling_site


def host_tensor_findings(work: Work, options: Options) -> list[Finding]:
    """Without the check there is only a warning."""
    names = [tensor.name for tensor in work.tensors if tensor.is_on_host]
    if not names:
        return []
    messages = [f"argument {name} is a CPU tensor, which a real GPU would refuse" for name in names]
    if "device" not in options.checks:
        for message in messages:
            warnings.warn(f"kernel {message}", stacklevel=1)
        return []
    advice = "make it with device=, move it with .to(), or pin it"
    return [Finding("device", work.name, message, (calling_site("launched"),), "", advice) for message in messages]
