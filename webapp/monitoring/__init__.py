"""Metrics for Prometheus. They are read at each scrape and kept in no process, so every web process gives the same."""
