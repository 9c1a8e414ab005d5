"""The part of the `init` check that follows the lanes of a masked load without `other`. Others may use `check.py`.

In the assembly those lanes are plain zeros, so the launch is interpreted, and each value carries a mark.
"""
