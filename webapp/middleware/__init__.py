"""What runs before the views: limits on request sizes, origin checks and idempotency keys."""
