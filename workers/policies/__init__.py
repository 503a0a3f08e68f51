"""Loading, evaluating and recording a trained policy."""
