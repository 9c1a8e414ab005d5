"""Parses the Python of kernels, which several threads may do at once."""

import ast
from collections.abc import Callable
from typing import Any


def parse_until_uninterrupted(parse: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Python 3.11's threads share a depth counter when they parse. A lock would not survive a fork."""
    while True:
        try:
            return parse(*args, **kwargs)
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise


def parse_python(source: str | bytes, filename: str = "<unknown>", mode: str = "exec") -> Any:
    """In place of `ast.parse`."""
    return parse_until_uninterrupted(ast.parse, source, filename, mode)
