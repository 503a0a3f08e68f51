"""Tests of the FPGA back end, on Intel's emulator."""
