"""Pipelines of steps: their file format, executor and retries. A sweep on its own is a pipeline of one step."""
