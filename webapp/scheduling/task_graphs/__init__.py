"""Scheduling a graph of tasks on unlike devices. docs/scheduling.md has the methods."""
