"""Reads the kernels' source files, for the OpenCL and FPGA back ends. This module loads no driver."""

from collections.abc import Iterable
from importlib.resources import files

# Every program starts with these.
BASE_SOURCES = ("opencl/blocks/lanes.cl", "opencl/blocks/maths.cl", "opencl/blocks/random_numbers.cl")


def read_sources(paths: Iterable[str]) -> str:
    """Joins the files at these paths under kernels/. A compiler's messages still give each file's own lines."""
    return "".join(f'#line 1 "{path}"\n{(files("triga.kernels") / path).read_text("utf-8")}' for path in paths)
