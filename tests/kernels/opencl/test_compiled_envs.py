"""The compiled environments, compared step by step with Gymnasium's."""

import gymnasium
import numpy as np
import pytest

from tests.marks import long
from triga.kernels.algorithms.registry import BUILT_IN_ALGORITHMS
from triga.kernels.interfaces import STEP_PLAN_DTYPE
from triga.kernels.replay.layout import from_field_arrays
from triga.workers.backends.selection import BACKENDS
from triga.workers.envs import compiled
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.encoding import actions

COPIES = 500
# The bounds of the random states, which go past every limit and goal, and then the bounds of a state after a reset.
RANGES = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3], [-0.05] * 4, [0.05] * 4),
    "Pendulum-v1": ([-np.pi, -8], [np.pi, 8], [-np.pi, -1], [np.pi, 1]),
    "Acrobot-v1": ([-np.pi, -np.pi, -9, -18], [np.pi, np.pi, 9, 18], [-0.1] * 4, [0.1] * 4),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07], [-0.6, 0], [-0.4, 0]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07], [-0.6, 0], [-0.4, 0]),
}


def create_agent(cpu, env_id, algorithm, **env_kwargs):
    env = EnvAdapter(EnvConfig(env_id, env_kwargs))
    settings = BUILT_IN_ALGORITHMS[algorithm].settings(
        n_envs=COPIES, n_steps=4 if algorithm == "a2c" else 1, net_arch=[]
    )
    config = settings.config(env.spaces, 4 * COPIES, seed=1)
    agent = BACKENDS["opencl"].create_agent(
        config, cpu.addresses["opencl"], compiled_env=compiled.find_compiled_env(env).compiled_env
    )
    agent.reset(0)
    return agent, config


def play(agent, steps):
    plan = np.zeros(steps, STEP_PLAN_DTYPE)
    plan["exploration"] = 1
    return agent.play(plan, 0, 2**31)


@pytest.mark.parametrize(
    ("env_id", "algorithm"),
    [*((env, "ddpg" if env == "Pendulum-v1" else "a2c") for env in RANGES), long("Pendulum-v1", "a2c")],
)
def test_a_step_from_a_random_state_matches_gymnasium(cpu, env_id, algorithm):
    low, high, reset_low, reset_high = RANGES[env_id]
    agent, config = create_agent(cpu, env_id, algorithm)
    env_states = agent._memory["env_states"]
    tolerance = 0.02 * np.subtract(reset_high, reset_low).max()
    np.testing.assert_allclose(env_states[:, : len(low)].min(0), reset_low, atol=tolerance)
    np.testing.assert_allclose(env_states[:, : len(low)].max(0), reset_high, atol=tolerance)

    env_states[:, : len(low)] = np.random.default_rng(0).uniform(low, high, (COPIES, len(low)))
    agent._memory["env_states"] = env_states
    play(agent, 1)
    stored = agent.replay_state()
    step = from_field_arrays(stored, config)
    env = gymnasium.make(env_id).unwrapped
    decode, terminations = actions.make_decoder(env.action_space, config.squashed), set()
    for index, state in enumerate(env_states[:, : len(low)]):
        env.reset()
        env.state = state.astype(np.float64)
        observation, reward, terminated, *_ = env.step(decode(step["actions"][index]))
        # Acrobot's fast swings magnify float32's rounding.
        np.testing.assert_allclose(
            step["next_observations"][index], observation, atol=1e-3 if "Acro" in env_id else 2e-6
        )
        assert step["rewards"][index] == pytest.approx(reward, rel=1e-5, abs=1e-6)
        assert (step["discounts"][index] == 0, step["continues"][index] == 0) == (terminated, terminated)
        terminations.add(terminated)
    assert terminations == ({False} if "Pendulum" in env_id else {False, True})


def test_a_time_limit_truncates_and_the_next_episode_starts_afresh(cpu):
    agent, _ = create_agent(cpu, "CartPole-v1", "a2c", max_episode_steps=3)
    done, episodes = play(agent, 4)
    assert (done, episodes) == (3, [[3, 3]] * COPIES)  # the episode log is full
    play(agent, 1)
    stored = {
        name: array.reshape(4, COPIES, -1)
        for name, array in agent.replay_state().items()
        if len(array.shape) and len(array) == 4 * COPIES
    }
    assert stored["replay.continues"].mean((1, 2)).tolist() == [1, 1, 0, 1]
    assert stored["replay.discounts"].all()
    np.testing.assert_equal(stored["replay.observations"][1:3], stored["replay.next_observations"][:2])
    assert np.abs(stored["replay.observations"][3]).max() <= 0.05 < np.abs(stored["replay.next_observations"][2]).max()
    assert len(np.unique(stored["replay.observations"][[0, 3]].reshape(-1, 4), axis=0)) == 2 * COPIES
