"""Runs many programs at once, with the results that they give one after another. Others may use `runner.py`.

An array of one dimension is the same in each program. Any other has a first axis for the programs, whose length may
be 1. A batch changes nothing until it has ended, so whatever goes wrong, its programs can still run one at a time.
"""
