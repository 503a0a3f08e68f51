"""`triga train`, which trains on this host with no server."""
