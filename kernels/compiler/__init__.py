"""Compiles a torch agent into the OpenCL functions of its fused kernel. docs/compiler.md describes the passes."""
