"""The pool's hosts and devices, and what has been measured of them. It knows nothing of runs."""
