"""The Devices page and its API, and what an operator does to hosts and devices. It joins `pool` and `experiments`."""
