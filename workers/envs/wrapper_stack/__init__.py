"""Looks beneath an environment's wrappers, for its masks, raw rewards, normalisers and final observations."""
