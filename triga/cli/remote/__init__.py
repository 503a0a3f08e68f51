"""The commands that call a server's API."""
