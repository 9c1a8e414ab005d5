"""A `cuda` device for any build of torch: CPU tensors whose storage carries a tag.

A call passes three levels. `mode` sees it as Python made it, and decides whether it is for the device. `autocast` and
the composites of `operators` then see it in torch's dispatcher, above autograd. `dispatch` sees the operators that it
comes down to, and runs each as `operators` says.
"""
