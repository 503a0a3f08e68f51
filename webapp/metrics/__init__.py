"""Storing curves, and streaming them to browsers."""
