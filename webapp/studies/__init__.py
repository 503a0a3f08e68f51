"""Sweeps and pipelines."""
