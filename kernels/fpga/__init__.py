"""Kernels for an FPGA board, and their host code. docs/fpga.md has the design."""
