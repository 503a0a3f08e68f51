"""Turns other tools' log files into runs: `files` reads them, `grouping` groups them, and `runs` joins each group."""
