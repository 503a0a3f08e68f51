"""Replay and rollout buffers in NumPy. They are also the reference for the ones in the OpenCL kernels."""
