"""Stable-Baselines3's files, read and written without torch, Gymnasium or Stable-Baselines3."""
