"""Turns other tools' log files into runs: `files` reads them, `grouping` sorts them into runs, `runs` joins them."""
