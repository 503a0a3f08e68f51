"""The `triga` command.

The `commands.py` of local/, remote/ and server/ declare the commands and their flags. Each command imports its
implementation only when it runs, so that the other commands start quickly.
"""
