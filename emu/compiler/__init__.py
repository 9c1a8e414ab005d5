"""Triton's compiler from outside: its releases, its signatures, and reading its IR and layouts.

It runs no kernel, and other folders may use any of it.
"""
