"""Calls a function in a new process, with NumPy and torch on one thread."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def python(*arguments: str, **environment: str) -> bytes:
    variables = os.environ | _ONE_THREAD | {"TRITON_INTERPRET": "0"} | environment
    command = [sys.executable, "-W", "ignore", *arguments]
    return subprocess.check_output(command, env=variables, cwd=Path(__file__).parents[2])


def in_new_process(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    module = f"tools.benchmarks.{Path(function.__code__.co_filename).stem}"
    call = f"import json, {module}; print(json.dumps({module}.{function.__name__}(*{arguments!r})))"
    return json.loads(python("-c", call, **environment))
