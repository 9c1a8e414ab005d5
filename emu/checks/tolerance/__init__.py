"""Decides whether two results differ by no more than rounding. docs/diffing.md gives the reasoning.

Others may use `differences.find_differences`, which is the whole decision, and the types in `views`. The tl engine
derives the `bounds` that it needs, with the arithmetic of `ranges`.
"""
