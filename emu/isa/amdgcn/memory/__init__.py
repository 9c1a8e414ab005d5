"""Loads, stores, atomics and asynchronous transfers, with their addressing and their queues."""
