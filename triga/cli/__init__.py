"""The `triga` command."""
