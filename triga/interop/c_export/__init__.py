"""Exports a policy as one C99 header, which needs only libm and allocates nothing.

header.py     the file, and the comment at its top that says how to call it
operators.py  the C of each of the graph's operators
body.py       the arrays and loops of `triga_act`
functions.h   the small functions that those loops call
"""

from triga.interop.c_export.header import to_c

__all__ = ["to_c"]
