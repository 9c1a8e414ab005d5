"""Matrix arithmetic: the forms that each target has, and how each one accumulates."""
