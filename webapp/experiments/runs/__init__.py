"""How a run moves through its states, attempts and stages."""
