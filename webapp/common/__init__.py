"""Plumbing that every app may use: Redis, the database, stored files and forms. It imports no app."""
