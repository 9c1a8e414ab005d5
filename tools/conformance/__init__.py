"""Runs a sample of someone else's tests on the emulator, and sorts the failures by cause."""
