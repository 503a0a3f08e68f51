"""The coordinator of a split run. It is the learner's process, and keeps the progress, metrics and checkpoints."""
