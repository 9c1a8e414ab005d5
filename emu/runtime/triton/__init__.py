"""What stands behind Triton while a device is active: the driver, the kernels and the autotuner."""
