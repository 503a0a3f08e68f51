"""Scripts that run in the virtual environment of the peer libraries, which peers.txt lists."""
