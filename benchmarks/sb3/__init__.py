"""Benchmarks of `triga.sb3`."""
