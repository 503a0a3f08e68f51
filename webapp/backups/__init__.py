"""Backs up, restores, upgrades and moves what an installation has stored."""
