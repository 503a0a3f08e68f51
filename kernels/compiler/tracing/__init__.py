"""Runs a torch agent's methods on made-up data, and records what they compute as graphs."""
