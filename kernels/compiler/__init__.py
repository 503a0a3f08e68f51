"""Compiles a torch agent into the OpenCL functions of its fused kernel. docs/compiler.md describes the passes.

operations/  the tables of supported operations
tracing/     runs the agent's methods, and records their operations as a graph
lowering/    fuses the graph, orders it into stages, and emits OpenCL
cache.py     the entry point, which loads no torch for an algorithm that it has compiled before
check.py     compares a kernel with torch
"""
