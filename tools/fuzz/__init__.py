"""Compares the two engines on random kernels."""
