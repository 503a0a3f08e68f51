"""Tests of the OpenCL back end."""
