"""Loading, checking and stepping Gymnasium environments."""
