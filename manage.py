#!/usr/bin/env python
"""Django's own commands, on the data folder that TRIGA_DATA_DIR names."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "triga.webapp.settings"
    execute_from_command_line(sys.argv)
