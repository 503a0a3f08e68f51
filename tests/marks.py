import pytest


def long(*values):
    """Marks a case that only `make test-long` runs, since `make test` has another of its kind."""
    return pytest.param(*values, marks=pytest.mark.long)
