"""Waves, memory and the scheduler, with two executors: the NumPy stepper and native handlers."""
