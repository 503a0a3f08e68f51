"""The remote roles of a split run. Each serves the requests of the coordinator until it is dismissed."""
