"""Example kernels, written as for a real GPU. Run one with `emu run -m kernels.matmul`."""
