"""The two ways to run an instruction: the stepper on NumPy arrays, and native handlers with their loop."""
