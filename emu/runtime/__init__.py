"""Puts an emulated GPU behind Triton and torch, and takes each launch from there to an engine.

Other folders use `device.py` to open a device, `active.py` to observe its launches, and `options.py`.
"""
