"""Branches, waits and barriers."""
