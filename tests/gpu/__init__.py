"""Tests that need a GPU. They have never run on one."""
