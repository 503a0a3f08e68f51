"""Hyperparameter sweeps: their file format, search space, samplers and executor."""
