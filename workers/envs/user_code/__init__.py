"""Imports the code that registers a user's environments, and keeps snapshots of it."""
