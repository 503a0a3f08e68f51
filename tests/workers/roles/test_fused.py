from unittest.mock import Mock

from triga.workers.envs.adapter import Environment
from triga.workers.roles.fused import FusedLoop
from triga.workers.roles.progress import Progress, StopRequest
from triga.workers.spec import parse_spec


def loop_with_recorder(progress, **hyperparameters):
    spec = parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": 10, "hyperparameters": hyperparameters})
    agent = Mock(**{"act.return_value": 0})
    return FusedLoop(spec, 1, Environment(spec.env, {}), agent, 1, progress), agent


def test_the_agent_gets_the_scheduled_values_in_stable_baselines3s_order():
    loop, agent = loop_with_recorder(
        Progress(step=4),
        learning_starts=5,
        train_freq=2,
        target_update_interval=3,
        learning_rate="lin_1",
        exploration_fraction=1,
        exploration_final_eps=0,
    )
    loop.advance(6, StopRequest())
    assert [call[0] for call in agent.mock_calls] == [
        "act",
        "insert",
        "act",
        "insert",
        "update_target",
        "learn",
        "finish",
    ]
    assert [call.args[1:] for call in agent.act.mock_calls] == [(4, 1.0), (5, 0.5)]
    agent.learn.assert_called_once_with(1, 0.4)


def test_a_stop_cuts_a_long_round_short_and_the_rest_is_owed():
    progress, stop = Progress(), StopRequest()
    loop, agent = loop_with_recorder(progress, learning_starts=0, train_freq=1, gradient_steps=1000)
    agent.learn.side_effect = lambda *_: setattr(stop, "requested", True)
    loop.advance(10, stop)
    assert (progress.step, progress.updates, progress.owed_updates) == (1, 256, 744)
    loop.advance(1, StopRequest())
    assert (progress.step, progress.updates, progress.owed_updates) == (1, 1000, 0)
