"""Turns traced graphs into OpenCL. The passes are, in order: fusion, storage, schedule and statements."""
