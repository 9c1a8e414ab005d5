"""A `cuda` device for torch builds that have none: CPU tensors whose storage carries a tag."""
