"""The layout of a worker's store of --env-module snapshots. It has a folder for each digest, with these entries."""

STORE = "module-snapshots"  # The store's own name, in a worker's data folder.
ZIP = "source.zip"
SOURCE = "source"  # A folder with the zip file's contents.
MODULE = "module.txt"  # It holds the name or path of the module that the snapshot was taken of.
