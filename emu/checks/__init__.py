"""Observers that find faults which a GPU may hide. None can change a result.

Other folders use the names here, `findings.py`, `tolerance/`, and `check.py`, which makes the observers for a launch.
"""

WAVE_CHECKS = ("race", "wait", "init", "sync", "view")  # these need the isa engine
CHECKS = (*WAVE_CHECKS, "hint", "autotune", "device")
ALWAYS_ON = ("bounds", "negative buffer offset")
