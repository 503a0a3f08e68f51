"""The composer: which roles a run has and where they go, from measured costs (after PEARL)."""
