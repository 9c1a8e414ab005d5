"""Arithmetic on lanes that any instruction set, and the matrix rules, may use."""
