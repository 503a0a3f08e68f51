"""Loads the algorithms, feature extractors and wrappers of installed packages. The server never imports this."""
