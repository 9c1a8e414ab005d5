"""Floating-point formats and their rounding. Imports neither Triton nor torch."""
