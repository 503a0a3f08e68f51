"""Training one run: the trainer, its drivers, and the roles and transport of a split run."""
