"""The worker: discovery, commands, heartbeat, and the runners that it supervises."""
