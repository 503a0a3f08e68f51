"""Slow environments, which the benchmarks give to workers with --env-module."""
