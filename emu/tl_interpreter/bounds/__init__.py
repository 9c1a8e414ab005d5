"""Runs a launch on the tl engine with a range beside each value: all that a correct compiler and GPU may give there.

Others may use `derivation.derive`. A launch that it does not observe runs none of this code.
"""
