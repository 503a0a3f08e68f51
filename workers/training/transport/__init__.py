"""How the roles of a run reach each other: shared memory on one host, and an encrypted network link between hosts."""
