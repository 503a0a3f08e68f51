"""Schedules a study's runs: forecasts their durations, plans where and when they run, and releases them in turn."""
