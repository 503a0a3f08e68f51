"""The OpenCL back end: fused kernels, and the host code that launches them.

blocks/        building blocks: matmul, dense layers, elementwise functions, optimisers, random numbers and the sum tree
agent/         what surrounds an agent's generated code: its memory, buffers, exploration and the update
entry_points/  the kernels that the host launches
envs/          the compiled environments

kernels/compiler generates each algorithm's own part of the kernel from its torch code.
"""
