"""Compares a kernel's result with its float64 reference."""

import torch


def verify(name: str, result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """Raises unless every error is within `tolerance`, relative to 1 + |expected|."""
    error = worst_error(result, expected)
    if not error <= tolerance:
        raise AssertionError(f"{name}: worst error {error:.2e} exceeds {tolerance:.2e}")
    shape = " x ".join(map(str, result.shape))
    print(f"{name}: {shape} on {result.device} verified, worst error {error:.2e} (limit {tolerance:.2e})")


def worst_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return ((result.cpu().double() - expected).abs() / (1 + expected.abs())).max().item()
