"""The loop that stores events, expires leases and starts runs. Two controllers can safely run at once."""
