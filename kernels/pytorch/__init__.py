"""Each update in readable torch: the reference for the kernels, and the CUDA path."""
