"""The torch back end: the base classes of each algorithm's agent.py. It is the kernels' reference, and runs on CUDA."""
