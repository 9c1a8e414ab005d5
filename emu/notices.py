"""Remarks to the user that stop nothing."""

import sys
from functools import cache


@cache
def notify_once(notice: str) -> None:
    print(f"emu: {notice}", file=sys.stderr)
