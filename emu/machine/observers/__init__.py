"""How a launch is watched. `observer.py` is the interface; the log and breakpoints stand behind it."""
