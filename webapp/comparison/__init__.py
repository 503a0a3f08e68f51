"""Compares experiments. A method is the group of experiments that count as one in a comparison."""
