"""The commands and their flags. Each imports its work when it runs, so that the others start quickly."""
