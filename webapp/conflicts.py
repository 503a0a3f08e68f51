class Conflict(Exception):
    """The request is well formed, but the present state does not allow it."""
