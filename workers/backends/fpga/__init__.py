"""Bitstreams and boards on this host."""
