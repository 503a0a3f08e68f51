"""Finds and tests this host's devices and their drivers, and reads their load."""
