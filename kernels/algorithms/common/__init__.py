"""The base classes of the algorithms' settings and configs. None of them loads a back end."""
