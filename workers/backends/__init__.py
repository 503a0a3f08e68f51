"""The back ends that can train a run, and the choice among them. Each imports its library only when it is used."""
