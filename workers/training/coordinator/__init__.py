"""The learner of a split run, which leads it: it keeps the progress, the curves and the checkpoints."""
