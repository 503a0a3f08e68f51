"""Runs that trained outside the pool: imported log files, runs that a script logs, and uploads of `triga sync`."""
