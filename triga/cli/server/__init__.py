"""The commands that run a pool, or maintain its data."""
