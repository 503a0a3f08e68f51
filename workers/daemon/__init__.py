"""The worker process of a host. It offers devices to the pool, takes commands, and supervises runners."""
