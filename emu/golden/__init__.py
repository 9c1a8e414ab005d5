"""Captures launches, stores them, runs them again elsewhere, and compares the results."""

DEFAULT_UNPACKED_BYTES = 4 << 30
