"""Observers that find faults which a GPU may hide. None can change a result.

Other folders use the names here, `findings.py`, `tolerance/`, and `check.py`, which makes the observers for a launch.
"""

ACCESS_CHECKS = ("race", "wait", "init", "sync", "view")  # these follow the log of accesses
WAVE_CHECKS = (*ACCESS_CHECKS, "hazard")  # these need the isa engine
CHECKS = (*WAVE_CHECKS, "hint", "autotune", "device")
ALWAYS_ON = ("bounds", "negative buffer offset")
