"""The roles of a split run that do as its lead asks."""
