"""Benchmarks of the schedulers and the composer."""
