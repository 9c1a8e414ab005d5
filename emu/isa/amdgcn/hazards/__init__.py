"""Pairs of instructions that the hardware does not keep apart by itself, as tables of rules, and the search for them."""
