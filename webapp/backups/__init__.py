"""Looking after what an installation has stored: backing up, restoring, upgrading and moving it."""
