"""A3C, arranged as in FA3C: the agents' environments are on the hosts, and one device serves all the agents."""
