"""Gives a front end's device to its child processes, and brings their launches and findings back.

Front ends use `parent.Children`. A forked child has the device already. Any other Python child finds
`startup/sitecustomize.py` on its path, which starts `waiting`; that starts `child` once torch or Triton is imported.
Both kinds write to the parent's folder through `reports`.

`waiting`, `handover` and `commands` run in every Python child, even one without the emulator. They import one another
relatively, nothing else of the emulator, and at first only what Python has loaded anyway.
"""
