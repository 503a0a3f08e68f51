"""Placement chooses a run's roles and their devices from measured costs, after PEARL. composer.py is the entry."""
