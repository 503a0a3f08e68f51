"""Notifies people that an experiment has ended, by webhook and in the browser."""
