"""One folder for each algorithm, and the registry that lists them. docs/algorithms.md shows how to add one."""
