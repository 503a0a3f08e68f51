"""One file for each algorithm: its settings, and what it needs of the roles. None loads a back end."""

from triga.workers.algorithms.dqn import DqnSettings

ALGORITHMS = {"dqn": DqnSettings}
