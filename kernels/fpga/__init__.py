"""The FPGA back end: the kernels in source/, and their host code. docs/fpga.md describes the design.

This has run only on Intel's FPGA emulator, and never on a board.
"""
