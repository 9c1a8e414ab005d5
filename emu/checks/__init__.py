"""Observers that find faults which a GPU may hide. None can change a result.

Other folders use the names here, `findings.py`, `tolerance/`, and `check.py`, which makes the observers for a launch.
"""

CHECKS = ("race", "wait", "init", "sync", "hint")
ALWAYS_ON = ("bounds", "negative buffer offset")
