"""The order and the arguments of the fused loop's calls to its agent."""

from unittest.mock import Mock

import numpy as np
import pytest

from triga.core.spec import parse_spec
from triga.workers.envs.adapter import EnvAdapter, EnvConfig
from triga.workers.envs.vec_env import LocalVecEnv, VecEnvConfig
from triga.workers.training.drivers.fused import FusedLoop
from triga.workers.training.progress import Progress, StopRequest


def loop_with_recorder(progress, env="CartPole-v1", steps=10, **hyperparameters):
    spec = parse_spec({"env": env, "algorithm": "dqn", "steps": steps, "hyperparameters": hyperparameters})
    agent = Mock(updates_at_once=256, **{"act.return_value": np.zeros((1, 1), np.float32)})
    instance = EnvAdapter(EnvConfig(env))
    envs = LocalVecEnv([instance], VecEnvConfig.from_config(spec.settings.config(instance.spaces, steps, 1)))
    loop = FusedLoop(spec, 1, agent, envs, progress)
    loop.reset_envs()
    return loop, agent


def test_the_agent_gets_the_scheduled_values_in_stable_baselines3s_order():
    exploration = {"exploration_fraction": 1, "exploration_final_eps": 0}
    loop, agent = loop_with_recorder(
        Progress(step=4), learning_starts=5, train_freq=2, target_update_interval=3, **exploration
    )
    loop.advance(6, StopRequest())
    assert " ".join(call[0] for call in agent.mock_calls) == "act insert act insert update_target learn finish"
    assert [call.args[1:] for call in agent.act.mock_calls] == [(4, 1.0), (5, 0.5)]
    agent.learn.assert_called_once_with(1, pytest.approx(0.6))


def test_a_stop_cuts_a_long_round_short_and_the_rest_is_owed():
    progress, stop = Progress(), StopRequest()
    loop, agent = loop_with_recorder(progress, learning_starts=0, train_freq=1, gradient_steps=1000)
    agent.learn.side_effect = lambda *_: setattr(stop, "requested", True)
    loop.advance(10, stop)
    assert (progress.step, progress.owed_updates) == (1, 744)
    loop.advance(1, StopRequest())
    assert (progress.step, progress.owed_updates) == (1, 0)
    assert sum(call.args[0] for call in agent.learn.mock_calls) == 1000


def test_rounds_can_follow_episodes(scripted):
    settings = {"learning_starts": 12, "train_freq": [2, "episode"], "gradient_steps": -1}
    loop, agent = loop_with_recorder(Progress(), scripted(), 40, **settings)
    for until in (7, 33, 40):
        loop.advance(until, StopRequest())
    assert [call.args for call in agent.learn.mock_calls] == [(10, 0.5), (10, 0.75), (10, 1)]
