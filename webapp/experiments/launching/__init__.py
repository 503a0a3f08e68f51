"""Checking a spec against the pool, and choosing where its runs go."""
