"""What the server and the workers share: the spec, the protocol, errors, units and the stored formats."""
