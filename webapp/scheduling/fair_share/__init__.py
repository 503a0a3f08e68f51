"""The pool's queue: dominant resource fairness, backfill and preemption."""
