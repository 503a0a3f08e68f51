"""The numerics. Nothing here knows of runs, hosts or Redis."""
