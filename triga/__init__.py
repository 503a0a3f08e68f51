"""Triga runs reinforcement-learning experiments on a pool of devices."""

__version__ = "0.1.0"
