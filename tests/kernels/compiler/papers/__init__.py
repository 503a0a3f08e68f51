"""Plug-ins written from their papers and docs/plugins.md, before the compiler existed.

They show that ordinary torch compiles. If one stops compiling, change the compiler and leave the plug-in as it is.
"""
