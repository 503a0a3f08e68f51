"""The OpenCL back end: fused kernels, and the host code that launches them.

blocks/        building blocks: matmul, dense networks, optimisers, random numbers and the sum tree
agent/         what the algorithms share: memory layout, buffers, acting, losses and the update
entry_points/  the kernels that the host launches
envs/          the compiled environments

Each algorithm's own kernel source and build options are in its folder under kernels/algorithms.
"""
