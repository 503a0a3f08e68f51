"""Benchmarks of a real server: its pages, its load and its studies."""
