"""The links between the roles of a run: shared memory on one host, and encrypted TCP between hosts."""
