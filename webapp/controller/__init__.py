"""The loop that stores events, expires leases and starts runs. It is safe to run twice."""
