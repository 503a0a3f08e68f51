"""Holds a small data folder and a backup from each release, with its API's answers. Later releases must open them.

`python -m tests.releases` adds this release's. Those that are here never change.
`worker-0.1.0` has a spool with every kind of event, written by the Spool class of 0.1.0.
`images-0.1.0` has two specs whose images 0.1.0 flattened, and the folders that its `triga train` wrote for them.
"""
