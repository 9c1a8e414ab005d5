"""Holds the emulated `cuda` device against torch's own databases of operators and modules."""
