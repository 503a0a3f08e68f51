"""People, their projects and tokens, and the record of what they did."""
