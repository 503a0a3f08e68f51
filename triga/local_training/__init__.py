"""Training on this host with no server: `triga.train`, and what it shares with the command `triga train`."""
