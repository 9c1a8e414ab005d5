"""Counts what launches ran. The report of `emu run`, its summary and the layout debugger all read these counts."""
