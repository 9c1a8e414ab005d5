"""Captures a launch with its kernel, arguments and memory, on a real GPU or on the emulator."""
