"""Importing this module registers the environments that ship with Triga, for a script's own `gymnasium.make`."""

from triga.workers.envs import loading  # noqa: F401
