"""Observers that find faults which a GPU may hide. None can change a result."""

CHECKS = ("race", "wait", "init", "sync", "hint")
ALWAYS_ON = ("bounds", "negative buffer offset")
