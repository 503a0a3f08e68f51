"""A small data folder and a backup from each release, with what its API then answered. Every later release opens them.

`python -m tests.releases` adds this release's. Those that are here never change.
"""
