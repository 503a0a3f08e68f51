"""Carries out one attempt at a run, from its claim to its last upload."""
