"""The stored files of experiments and runs: code, weights, checkpoints and videos."""
