"""Gymnasium environments, loaded and held to their word."""
