"""Runners are the subprocesses that train and that load users' code. This package has both sides of the pipe."""
