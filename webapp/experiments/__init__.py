"""Experiments, their runs, and what the runs leave behind."""
