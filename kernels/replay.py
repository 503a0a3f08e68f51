"""The replay's layout, which every back end shares, and a replay in host memory."""

from dataclasses import dataclass

import numpy as np

from triga.kernels import draws
from triga.kernels.interfaces import Batch, Floats, State

_PREFIX = "replay."


@dataclass(slots=True)
class Ring:
    """Which slots are in use. A slot is one row holding `Batch`'s fields in order."""

    capacity: int
    observation_size: int
    action_size: int
    position: int = 0
    filled: int = 0

    @property
    def row_size(self) -> int:
        return 2 * self.observation_size + self.action_size + 2

    @property
    def nbytes(self) -> int:
        return 4 * self.capacity * self.row_size

    def claim_slot(self) -> int:
        slot = self.position
        self.position = (slot + 1) % self.capacity
        if self.filled < self.capacity:
            self.filled += 1
        return slot

    def fields(self, rows: Floats) -> Batch:
        """Views of the rows' columns."""
        action = self.observation_size
        following = action + self.action_size
        return Batch(rows[:, :action], rows[:, action:following], rows[:, following:-2], rows[:, -2], rows[:, -1])

    def state(self, rows: Floats) -> State:
        fields = self.fields(rows[: self.filled])._asdict()
        state = {_PREFIX + name: column.copy() for name, column in fields.items()}
        return state | {_PREFIX + "position": np.array(self.position, np.int64)}

    def restore(self, state: State) -> Floats:
        """Take a saved replay's place in the ring, and return the rows of its first slots."""
        rows: Floats = np.column_stack([state[_PREFIX + name] for name in Batch._fields])
        self.position = int(state[_PREFIX + "position"])
        if len(rows) != self.capacity:  # unwind a ring of another size, and keep its newest rows
            rows = np.roll(rows, -self.position, axis=0)[-self.capacity :]
            self.position = len(rows) % self.capacity
        self.filled = len(rows)
        self.position %= self.capacity
        return rows


def holds_replay(state: State) -> bool:
    return _PREFIX + "position" in state


class HostReplay:
    def __init__(self, ring: Ring, seed: int) -> None:
        self._ring = ring
        self._seed = seed
        self._rows = np.zeros((ring.capacity, ring.row_size), np.float32)

    def insert(
        self, observation: Floats, action: int, next_observation: Floats, reward: float, discount: float
    ) -> None:
        slot = self._ring.claim_slot()
        self._rows[slot] = np.hstack((observation, action, next_observation, reward, discount))

    def sample(self, update: int, size: int) -> Batch:
        """The batch of update number `update`, uniform with replacement."""
        random_bits = draws.bits(self._seed, draws.Stream.REPLAY, update, np.arange(size, dtype=np.uint64))
        return self._ring.fields(self._rows[draws.below(random_bits, self._ring.filled)])

    def replay_state(self) -> State:
        return self._ring.state(self._rows)

    def load_replay_state(self, state: State) -> None:
        rows = self._ring.restore(state)
        self._rows[: len(rows)] = rows
