"""Rules for the pairs of instructions that the hardware does not keep apart by itself, and the search for them."""
