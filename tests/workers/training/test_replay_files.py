"""A replay that is saved in segments and loaded again, against a plain list of its transitions."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triga.core import checkpoints
from triga.kernels import selftest
from triga.kernels.config import PrioritizedReplayConfig
from triga.kernels.replay import serialisation, sum_tree
from triga.kernels.replay.agents import ReplayBufferAgent
from triga.kernels.schedules import Schedule
from triga.workers.training import replay_files
from triga.workers.training.replay_files import ReplayFiles

TRANSITION_BYTES = selftest.CONFIG.transition_dtype.itemsize


class ReplayOnlyAgent(ReplayBufferAgent):
    """An agent with a replay and no networks."""

    updates = choose = td_errors = update = None

    def add(self, numbers):
        transitions = np.ones(len(numbers), self.config.transition_dtype)
        transitions["rewards"] = numbers
        for step in transitions.reshape(-1, self.config.envs):
            self.replay.insert(step)
            slots = (self.replay.ring.position - 1 - np.arange(len(step))) % self.config.capacity
            self.replay.tree.update(slots, self.replay.storage[slots]["rewards"])  # so its priority is its number

    def slots(self):
        """Returns what each slot holds, but for `continues`, which resuming may change."""
        transitions = self.replay.storage.transitions
        return transitions[[name for name in transitions.dtype.names if name != "continues"]]


def make_agent(steps, envs=1):
    priorities = PrioritizedReplayConfig(1, Schedule.constant(1), 0)
    return ReplayOnlyAgent(replace(selftest.CONFIG, capacity=steps * envs, envs=envs, priorities=priorities))


@pytest.fixture(autouse=True, scope="module")
def _small_segments():
    sizes = {"SMALL_REPLAY_BYTES": 6 * TRANSITION_BYTES, "MIN_SEGMENT_BYTES": 4 * TRANSITION_BYTES}
    with (
        mock.patch.multiple(replay_files, **sizes),
        mock.patch.object(serialisation, "BLOCK_BYTES", 10 * TRANSITION_BYTES),
    ):
        yield


STAGE = st.tuples(st.integers(0, 25), st.none() | st.just("same") | st.integers(1, 30))


@settings(max_examples=60)
@given(st.integers(1, 3), st.integers(1, 30), st.lists(STAGE, min_size=1, max_size=6))
def test_any_history_of_checkpoints_and_capacities_keeps_the_newest_transitions(envs, capacity, stages):
    """A stage adds steps and saves. Then it may resume, at the same capacity or at another."""
    with tempfile.TemporaryDirectory() as name, mock.patch("os.fsync"):
        agent, expected, ends, count = make_agent(capacity, envs), [], set(), 0
        files = ReplayFiles(Path(name), agent.config)
        for steps, resumed in stages:
            numbers = range(count + 1, count + 1 + steps * envs)
            agent.add(numbers)
            count, expected = count + len(numbers), [*expected, *numbers][-capacity * envs :]
            state = agent.replay_state(files)
            if resumed:
                capacity, before = capacity if resumed == "same" else resumed, agent
                agent, segments = make_agent(capacity, envs), files.segments
                files = ReplayFiles(Path(name), agent.config)
                agent.load_replay_state(files.restore(state, segments, (), agent.config.gamma), files)
                expected, ends = expected[-capacity * envs :], ends | set(expected[-envs:])
                if resumed == "same":
                    np.testing.assert_array_equal(agent.slots(), before.slots())
                    assert agent.replay.ring.position == before.replay.ring.position
            whole = agent.replay_state()
            assert whole["replay.rewards"].tolist() == whole[sum_tree.PRIORITIES].tolist() == expected
            assert whole["replay.continues"].tolist() == [number not in ends for number in expected]


def test_a_slow_run_writes_each_transition_once_into_a_bounded_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "MAX_SEGMENTS", 10)
    agent, written = make_agent(200), set()
    files = ReplayFiles(tmp_path, agent.config)
    for step in range(1, 700):
        agent.add([step])
        assert len(agent.replay_state(files)["replay.rewards"]) <= 20
        assert len(files.segments) <= 10
        written |= set(files.segments)
    numbers = [number for segment in sorted(written) for number in range(segment.first, segment.end)]
    assert numbers == list(range(680))


def test_a_replay_moves_to_another_agent_in_blocks():
    source, target = make_agent(40, 2), make_agent(40, 2)
    source.add(range(1, 111))
    serialisation.copy_replay(source, target, source.config)
    np.testing.assert_array_equal(target.slots(), source.slots())
    assert target.replay.ring.written == 110
    np.testing.assert_equal(target.replay.tree.sums, source.replay.tree.sums)


def test_another_segment_under_a_segments_name_is_damage(tmp_path):
    block = {"rewards": np.ones(2, np.float32)}
    first, second = (checkpoints.save_segment(tmp_path, range(2), block) for _ in range(2))
    shutil.copy(tmp_path / first.name, tmp_path / second.name)
    with pytest.raises(checkpoints.DamagedCheckpoint, match="does not hold the transitions"):
        checkpoints.load_segment(tmp_path, second)


@pytest.mark.parametrize("listed", [[["../policy.safetensors", 0, 1]], [[1, 2, 3]], ["ab"], 7])
def test_a_checkpoint_can_list_nothing_but_segments(tmp_path, listed):
    checkpoints.save(tmp_path / "a", checkpoints.Checkpoint({}, {"segments": listed}))
    assert checkpoints.segment_names_in(tmp_path / "a") == []
    with pytest.raises(checkpoints.DamagedCheckpoint, match="not valid"):
        checkpoints.segments_of(checkpoints.load(tmp_path / "a").metadata)
