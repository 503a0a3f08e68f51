"""Everything that runs on a host of the pool. Nothing here imports Django."""
