"""Decisions as pure functions, with no database."""
