"""Triton's compiler from outside: its releases, its signatures, and reading its IR and layouts."""
