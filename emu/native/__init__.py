"""Traces functions of NumPy lane arrays to LLVM IR, compiles them and caches the result. Knows no GPU."""
