"""Converts observations to float32 vectors, vectors to actions, and spaces to JSON."""
