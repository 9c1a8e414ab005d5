"""Reads AMDGCN text: statements, directives and operands."""
