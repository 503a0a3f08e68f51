"""The replay and rollout buffers of both back ends, with numbers that can be checked on paper."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import cases
from triga.kernels import networks, selftest
from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import ActionNoise, Normalisation, PrioritizedReplayConfig
from triga.kernels.interfaces import Batch
from triga.kernels.networks import ImageShape
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import serialisation
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.storage import StorageBlocks
from triga.kernels.schedules import Schedule
from triga.workers.backends.selection import BACKENDS

FROZEN = {"seed": 1, "features": 4, "learning_rate": Schedule.constant(0), "actor_layers": ()}


@pytest.fixture
def make_agent(cpu, backend):
    def make(config, **weights):
        """The weights are zero, except those given by keywords such as online_actor_0_bias."""
        agent = BACKENDS[backend].create_agent(config, cpu.addresses[backend])
        state = {
            name: 0 * array if name.startswith(networks.COPIES) else array for name, array in agent.state().items()
        }
        for name, value in weights.items():
            state[name.replace("_", ".")][:] = value
        agent.load_state(state)
        return agent

    return make


def transition(reward, discount=1.0, continues=1.0):
    return np.array([([0] * 4, [0], [0] * 4, reward, discount, continues)], selftest.CONFIG.transition_dtype)


def state_of(replay):
    return serialisation.ring_state(replay.ring, StorageBlocks(replay.storage, replay.ring.config.capacity), None, None)


def replay_of(capacity, rewards, state=None):
    config = replace(selftest.CONFIG, capacity=capacity, batch_size=500)
    replay = ReplayBuffer(config, Normaliser(config))
    if state:
        contents = serialisation.read_saved_replay(state, config, None)
        serialisation.load_ring(replay.ring, StorageBlocks(replay.storage, capacity), None, contents)
    for reward in rewards:
        replay.insert(transition(reward))
    return replay


@given(st.integers(1, 12), st.integers(1, 30))
def test_every_kept_slot_is_sampled_and_no_other(capacity, count):
    assert set(replay_of(capacity, range(1, count + 1)).sample(0, 0).rewards) == set(range(1, count + 1)[-capacity:])


@given(st.integers(1, 12), st.integers(0, 30), st.integers(1, 12), st.integers(1, 15))
def test_a_replay_restored_at_any_capacity_still_drops_its_oldest_first(before, count, after, more):
    saved = state_of(replay_of(before, range(count)))
    restored = replay_of(after, range(count, count + more), saved)
    expected = [*range(count)[-before:], *range(count, count + more)][-after:]
    assert state_of(restored)["replay.rewards"].tolist() == expected


@pytest.mark.parametrize(
    ("ending", "targets"), [("terminated", [2, 2]), ("truncated", [4, 6]), ("unplayed", [4, 6]), ("resumed", [4, 6])]
)
def test_n_step_returns_stop_at_an_episodes_end(make_agent, ending, targets):
    """n = 3, gamma 0.5, rewards 1 and 2, next value 8. With Q at 0 and alpha 1, a priority is the target."""
    config = replace(
        selftest.CONFIG, **FROZEN, capacity=8, n_steps=3, priorities=PrioritizedReplayConfig(1, Schedule.constant(1), 0)
    )
    agent = make_agent(config, target_actor_0_bias=8)
    agent.insert(transition(1, 0.5))
    agent.insert(transition(2, 0.5 * (ending != "terminated"), continues=ending in ("unplayed", "resumed")))
    if ending == "resumed":
        agent.load_replay_state(agent.replay_state())
    if ending != "unplayed":
        agent.insert(transition(100, 0, 0))  # This belongs to the next episode.
    agent.learn(1, 0)
    assert agent.replay_state()["replay.priorities"][:2] == pytest.approx(targets)


@pytest.mark.parametrize(
    ("ending", "returns"), [("truncated", [10.9, 10.9]), ("terminated", [1, 10.9]), ("going on", [11.791, 10.9])]
)
def test_a_rollout_drops_the_next_value_only_on_termination(make_agent, ending, returns):
    agent = make_agent(
        A2cConfig(**FROZEN, choices=(2,), capacity=2, batch_size=2, gae_lambda=1), online_critic_0_bias=10
    )
    agent.insert(transition(1, 0.99 * (ending != "terminated"), continues=ending == "going on"))
    agent.insert(transition(1, 0.99))
    agent.learn(1, 0)
    assert agent.replay_state()["replay.estimates"][1] == pytest.approx(returns)


PPO = PpoConfig(
    **FROZEN | {"learning_rate": Schedule.constant(0.1)},
    choices=(2,),
    capacity=5,
    batch_size=4,
    gae_lambda=0.9,
    epochs=20,
    normalize_advantage=True,
    clip_range=Schedule.constant(10),
)


@pytest.mark.parametrize(("target_kl", "stops_early"), [(np.inf, False), (0.01, True)])
def test_ppo_takes_a_last_minibatch_of_one_and_stops_at_its_target_kl(make_agent, target_kl, stops_early):
    agent = make_agent(replace(PPO, target_kl=target_kl))
    for round_number in (1, 2):
        before = agent.updates
        for transitions in cases.transitions(PPO, 5, seed=round_number):
            agent.insert(transitions)
        for _ in range(4):
            agent.learn(10, 0)
        assert 0 < agent.updates - before < 10 if stops_early else agent.updates - before == 40
    assert np.isfinite(list(agent.take_statistics().values())).all()
    assert all(np.isfinite(array).all() for array in agent.state().values())


TD3 = Td3Config(**FROZEN, dimensions=1, critics=1, capacity=8, batch_size=2000, tau=0)


def test_td3s_target_noise_is_sampled_for_each_transition(make_agent):
    """The target Q is the action, so the loss is the clipped noise's mean square. One sample would not give that."""
    agent = make_agent(TD3, target_critic0_0_weight=[0, 0, 0, 0, 1])
    zeros, ones = np.zeros((2000, 4), np.float32), np.ones(2000, np.float32)
    gradients = agent.gradients(0, Batch(zeros, zeros[:, :1], zeros, 0 * ones, ones, ones), 0)
    assert agent.take_statistics()["critic_loss"] == pytest.approx(0.039, rel=0.1)
    assert abs(float(gradients["critic0.0.bias"][0])) < 0.03  # twice the noise's mean


@pytest.mark.parametrize(("noise", "deviation"), [(ActionNoise(0.1), 0.1), (ActionNoise(0.05, decay=0.8), 0.05 / 0.6)])
def test_action_noise_has_its_deviation_and_memory(make_agent, noise, deviation):
    agent = make_agent(replace(TD3, noise=noise))
    actions = np.array([agent.act(np.zeros((1, 4), np.float32), step, 0).item() for step in range(3000)])
    assert actions.std() == pytest.approx(deviation, rel=0.1)
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] == pytest.approx(noise.decay, abs=0.05)
    agent.insert(transition(0, continues=0))  # The end of an episode resets the noise.
    assert agent.act(np.zeros((1, 4), np.float32), 0, 0).item() == actions[0]


def test_running_statistics_are_those_of_all_that_was_seen(make_agent):
    agent = make_agent(replace(selftest.CONFIG, **FROZEN, gamma=0.5, normalisation=Normalisation(10, 10)))
    for observation, continues in ((1, 1), (2, 0), (6, 1)):
        agent.act(np.full((1, 4), observation, np.float32), 0, 0)
        agent.insert(transition(4, 0.5, continues))
    state = agent.state()
    assert state["normaliser.observations"][:, 0] == pytest.approx([3, 3, np.var([1, 2, 6])], rel=1e-3)
    assert state["normaliser.returns"][:, 0] == pytest.approx([3, 14 / 3, np.var([4, 6, 4])], rel=2e-3)


@pytest.mark.parametrize("has_image", [False, True])
def test_the_flat_observations_of_format_1_load_into_their_fields(has_image):
    """An observation is two features, or the bits of two frames' indices, and then a mask of two options."""
    config = replace(selftest.CONFIG, features=2, choices=(2,), masked=True, capacity=1)
    observations = np.float32([[1, 0], [0, 2]])
    state = {"replay.position": np.array(0)}
    if has_image:
        config = replace(config, features=200, cnn=networks.CnnShape("small", ImageShape(2, 20, 20, 1)))
        state["replay.frames"] = frames = np.random.default_rng(0).integers(0, 256, (3, 400), np.uint8)
    words = observations.astype(np.int32).view(np.float32) if has_image else observations
    flat = np.hstack((words, np.float32([[1, 0], [0, 1]])))
    state |= {
        "replay.observations": flat[:1],
        "replay.next_observations": flat[1:],
        "replay.actions": np.float32([[1]]),
    }
    state |= {f"replay.{name}": np.float32([0.5]) for name in ("rewards", "discounts", "continues")}

    replay = ReplayBuffer(config, Normaliser(config))
    saved = serialisation.read_saved_replay(state, config, None)
    serialisation.load_ring(replay.ring, StorageBlocks(replay.storage, 1), None, saved)
    (loaded,) = replay.storage[np.arange(1)]
    expected = frames[observations.astype(int)].reshape(2, 2, 20, 20) if has_image else observations
    np.testing.assert_array_equal([loaded["observations"], loaded["next_observations"]], expected, strict=True)
    assert (loaded["masks"].tolist(), loaded["next_masks"].tolist(), loaded["rewards"]) == ([1, 0], [0, 1], 0.5)
    assert state_of(replay)["replay.next_masks"].tolist() == [[0, 1]]
