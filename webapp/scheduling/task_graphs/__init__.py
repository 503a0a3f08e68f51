"""Schedules a graph of tasks on heterogeneous devices. docs/scheduling.md describes the methods."""
