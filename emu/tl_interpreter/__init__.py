"""The `tl` engine: runs a kernel's Python tile by tile, with the types and arithmetic that it has when compiled."""
