"""Fused OpenCL kernels: shared building blocks, and one short .cl file per algorithm."""
