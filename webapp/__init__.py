"""The server: a Django project. It never loads torch, PyOpenCL or a user's code."""
