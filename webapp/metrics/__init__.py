"""Stores the metrics of runs (storage.py), and serves them as charts, exports and live updates."""
