"""Device addresses, the global memory of a launch, and the journal that takes writes back."""
