"""Studies: hyperparameter sweeps, and pipelines of steps."""
