"""The path of a launch: from Triton's call, through its arguments and observers, to an engine."""
