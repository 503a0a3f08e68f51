"""The algorithms and their numerics on each back end. Nothing here knows of runs, hosts or Redis."""
