"""Measures how fast a device is. This code runs in a runner."""
