"""Turns stored metrics into the curves that a chart draws."""
