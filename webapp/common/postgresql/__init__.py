"""A PostgreSQL back end for Django that behaves like its SQLite back end."""
