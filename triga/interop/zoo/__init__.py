"""Converts RL Baselines3 Zoo's hyperparameter files to specs."""
