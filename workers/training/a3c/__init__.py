"""A3C, as FA3C arranges it: agents on the hosts, and one device that serves them."""
