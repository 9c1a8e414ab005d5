"""Counts what launches ran.

`Profile` is the observer. The front ends report it through `Tally`, and the layout debugger reads its `Cost`s.
"""
