"""Hosts and their devices."""
