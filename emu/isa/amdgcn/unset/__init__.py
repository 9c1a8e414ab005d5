"""Proves from the code alone that what registers hold at a wave's start cannot matter, which spares the `init` check
two runs of the launch. Where it is not sure, it proves nothing, and the check makes those runs.

A set of *halves* is an integer with two bits for each register: first the scalar words, then the vector registers.
"""
