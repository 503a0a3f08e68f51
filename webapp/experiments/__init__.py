"""Experiments, their runs and their files. The pages and routes that show them are in the dashboard app."""
