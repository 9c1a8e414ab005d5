"""Says in one line that an operator has no kernel here, as those of cuDNN, MIOpen and cuSPARSELt have none."""

import re

from emu.errors import UnsupportedError

_DISPATCHER_ERROR = re.compile(r"Could not run '(.+?)' with arguments from the '(\w*)CPU' backend")


class MissingKernel(UnsupportedError, NotImplementedError):
    """torch and its users catch `NotImplementedError` to try another way."""


def raise_if_no_kernel(error: RuntimeError) -> None:
    if isinstance(error, NotImplementedError) and (found := _DISPATCHER_ERROR.match(str(error))):
        name, layout = found.groups()
        raise MissingKernel(f"Could not run '{name}': it is not emulated for the '{layout}CUDA' backend") from None
