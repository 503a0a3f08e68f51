"""Reads the kernels' source files, for the OpenCL and FPGA back ends. This module loads no driver."""

from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple, TypeAlias

# Every program starts with these.
BASE_SOURCES = ("opencl/blocks/lanes.cl", "opencl/blocks/maths.cl", "opencl/blocks/random_numbers.cl")


class GeneratedSource(NamedTuple):
    name: str
    text: str


Source: TypeAlias = str | GeneratedSource  # A string is a path under kernels/.


def read_sources(sources: Iterable[Source]) -> str:
    """Joins the sources. A compiler's messages still give each one's own name and lines."""
    return "".join(f'#line 1 "{name}"\n{text}' for name, text in map(_read, sources))


def _read(source: Source) -> tuple[str, str]:
    return (source, (files("triga.kernels") / source).read_text("utf-8")) if isinstance(source, str) else source
