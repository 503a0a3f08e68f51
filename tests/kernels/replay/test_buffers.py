"""Replays and rollouts, with numbers that can be checked on paper, on both back ends."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels import cases
from triga.kernels import networks, random_numbers, selftest
from triga.kernels.algorithms.a2c.settings import A2cConfig
from triga.kernels.algorithms.ppo.settings import PpoConfig
from triga.kernels.algorithms.td3.settings import Td3Config
from triga.kernels.config import ActionNoise, LinearSchedule, Normalisation, PrioritizedReplayConfig
from triga.kernels.interfaces import Batch
from triga.kernels.networks import MlpShape
from triga.kernels.normaliser import Normaliser
from triga.kernels.replay import serialisation
from triga.kernels.replay.buffer import ReplayBuffer
from triga.kernels.replay.storage import StorageBlocks
from triga.workers.backends.selection import BACKENDS

FROZEN = {"seed": 1, "features": 4, "learning_rate": LinearSchedule(0, 0), "actor_layers": ()}


@pytest.fixture
def make(cpu, backend):
    def agent_for(config, **weights):
        """With zero weights, except those named as online_actor_0_bias."""
        agent = BACKENDS[backend].create_agent(config, cpu.addresses[backend])
        state = {
            name: 0 * array if name.startswith(networks.COPIES) else array for name, array in agent.state().items()
        }
        for name, value in weights.items():
            state[name.replace("_", ".")][:] = value
        agent.load_state(state)
        return agent

    return agent_for


def row(reward, discount=1.0, continues=1.0, seen=0.0):
    return np.float32([[seen] * 4 + [0] + [0] * 4 + [reward, discount, continues]])


def state_of(replay):
    return serialisation.ring_state(replay.ring, StorageBlocks(replay.rows, len(replay.rows)), None, None)


def replay_of(capacity, rewards, state=None):
    config = replace(selftest.CONFIG, capacity=capacity, batch_size=500)
    replay = ReplayBuffer(config, Normaliser(config))
    if state:
        contents = serialisation.read_saved_replay(state, config, None)
        serialisation.load_ring(replay.ring, StorageBlocks(replay.rows, capacity), None, contents)
    for reward in rewards:
        replay.insert(row(reward))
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
def test_n_step_returns_stop_at_an_episodes_end(make, ending, targets):
    """n = 3, gamma 0.5, rewards 1 and 2, next value 8. With Q at 0 and alpha 1, a priority is the target."""
    config = replace(
        selftest.CONFIG, **FROZEN, capacity=8, n_steps=3, priorities=PrioritizedReplayConfig(1, LinearSchedule(1, 1), 0)
    )
    agent = make(config, target_actor_0_bias=8)
    agent.insert(row(1, 0.5))
    agent.insert(row(2, 0.5 * (ending != "terminated"), continues=ending in ("unplayed", "resumed")))
    if ending == "resumed":
        agent.load_replay_state(agent.replay_state())
    if ending != "unplayed":
        agent.insert(row(100, 0, 0))  # of the next episode
    agent.learn(1, 0)
    assert agent.replay_state()["replay.priorities"][:2] == pytest.approx(targets)


@pytest.mark.parametrize(
    ("ending", "returns"), [("truncated", [10.9, 10.9]), ("terminated", [1, 10.9]), ("going on", [11.791, 10.9])]
)
def test_a_rollout_drops_the_next_value_only_on_termination(make, ending, returns):
    agent = make(A2cConfig(**FROZEN, choices=(2,), capacity=2, batch_size=2, gae_lambda=1), online_critic_0_bias=10)
    agent.insert(row(1, 0.99 * (ending != "terminated"), continues=ending == "going on"))
    agent.insert(row(1, 0.99))
    agent.learn(1, 0)
    assert agent.replay_state()["replay.estimates"][1] == pytest.approx(returns)


PPO = PpoConfig(
    **FROZEN | {"learning_rate": LinearSchedule(0.1, 0.1)},
    choices=(2,),
    capacity=5,
    batch_size=4,
    gae_lambda=0.9,
    epochs=20,
    normalize_advantage=True,
    clip_range=LinearSchedule(10, 10),
)


@pytest.mark.parametrize(("target_kl", "stops_early"), [(np.inf, False), (0.01, True)])
def test_ppo_takes_a_last_minibatch_of_one_and_stops_at_its_target_kl(make, target_kl, stops_early):
    agent = make(replace(PPO, target_kl=target_kl))
    for round_number in (1, 2):
        before = agent.updates
        for rows in cases.transitions(PPO, 5, seed=round_number):
            agent.insert(rows)
        for _ in range(4):
            agent.learn(10, 0)
        assert 0 < agent.updates - before < 10 if stops_early else agent.updates - before == 40
    assert np.isfinite(list(agent.take_statistics().values())).all()
    assert all(np.isfinite(array).all() for array in agent.state().values())


TD3 = Td3Config(**FROZEN, dimensions=1, critics=1, capacity=8, batch_size=2000, tau=0)


def test_td3s_target_noise_is_drawn_for_each_row(make):
    """The target Q is the action itself, so the loss is the clipped noise's mean square. One draw would not give it."""
    agent = make(TD3, target_critic0_0_weight=[0, 0, 0, 0, 1])
    zeros, ones = np.zeros((2000, 4), np.float32), np.ones(2000, np.float32)
    gradients = agent.gradients(0, Batch(zeros, zeros[:, :1], zeros, 0 * ones, ones, ones), 0)
    assert agent.take_statistics()["critic_loss"] == pytest.approx(0.039, rel=0.1)
    assert abs(float(gradients["critic0.0.bias"][0])) < 0.03  # twice the noise's mean


@pytest.mark.parametrize(("noise", "deviation"), [(ActionNoise(0.1), 0.1), (ActionNoise(0.05, decay=0.8), 0.05 / 0.6)])
def test_action_noise_has_its_deviation_and_memory(make, noise, deviation):
    agent = make(replace(TD3, noise=noise))
    actions = np.array([agent.act(np.zeros((1, 4), np.float32), step, 0).item() for step in range(3000)])
    assert actions.std() == pytest.approx(deviation, rel=0.1)
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] == pytest.approx(noise.decay, abs=0.05)
    agent.insert(row(0, continues=0))  # an episode's end forgets it
    assert agent.act(np.zeros((1, 4), np.float32), 0, 0).item() == actions[0]


def test_running_statistics_are_those_of_all_that_was_seen(make):
    agent = make(replace(selftest.CONFIG, **FROZEN, gamma=0.5, normalisation=Normalisation(10, 10)))
    for seen, continues in ((1, 1), (2, 0), (6, 1)):
        agent.act(np.full((1, 4), seen, np.float32), 0, 0)
        agent.insert(row(4, 0.5, continues))
    state = agent.state()
    assert state["normaliser.observations"][:, 0] == pytest.approx([3, 3, np.var([1, 2, 6])], rel=1e-3)
    assert state["normaliser.returns"][:, 0] == pytest.approx([3, 14 / 3, np.var([4, 6, 4])], rel=2e-3)


def test_orthogonal_weights_have_stable_baselines3s_gains():
    weights = MlpShape((5, 8, 3), output_gain=0.01).initial_weights(seed=1, number=0)
    np.testing.assert_allclose(weights["0.weight"].T @ weights["0.weight"], 2 * np.eye(5), atol=1e-6)
    np.testing.assert_allclose(weights["1.weight"] @ weights["1.weight"].T, 1e-4 * np.eye(3), atol=1e-10)
    assert not weights["0.bias"].any()


def test_draws_are_splitmix64():
    """Its published first output from the state 0. Stored runs depend on these bits."""
    assert random_numbers._splitmix64(0, 0) == 0xE220A8397B1DCDAF


def test_normal_draws_have_the_right_moments():
    normals = random_numbers.normals(1, random_numbers.Stream.UPDATE, 0, 200_000)
    assert [np.mean(normals**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.05)


def test_every_shuffle_is_as_likely():
    _, counts = np.unique(
        [random_numbers.permutation(1, counter, 3) for counter in range(3000)], axis=0, return_counts=True
    )
    assert counts == pytest.approx([500] * 6, abs=70)


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**12))
def test_a_draw_is_the_same_alone_and_in_an_array(seed, counter):
    together = random_numbers.bits_array(seed, random_numbers.Stream.REPLAY, counter, 4)
    assert together.tolist() == [
        random_numbers.bits(seed, random_numbers.Stream.REPLAY, counter, index) for index in range(4)
    ]
