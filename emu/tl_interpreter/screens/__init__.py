"""Shows cheaply that a check has nothing to find in a launch. Others may use `screen.py` and `lanes.py`.

The kernel's Python runs in batches, but a value is computed only if a hint, a mask or a branch needs it, and nothing
is written. Whatever a screen cannot clear goes to the check itself, so a screen never words a finding.
"""
