"""Runs a captured launch on another side, and compares the results."""
