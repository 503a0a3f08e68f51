"""Benchmarks of the compiler and its kernels, beside release 0.1.0's hand-written kernels and beside torch."""
