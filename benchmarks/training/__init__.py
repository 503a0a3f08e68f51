"""Benchmarks of training: its speed, memory and checkpoints."""
