"""A wrapper that would have no effect refuses a launch, and nothing that exists already."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tests import harness
from tests.environments import Echo, Scripted
from triga.core.protocol import ProbeRequest
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import probing

SKIP = {"FrameSkip": {"skip": 4}}
UNIT_RANGE = {"RescaleAction": {"min_action": -1, "max_action": 1}}

gymnasium.register("UnboundedActions-v0", lambda: Scripted(action_space=spaces.Box(-np.inf, np.inf)))
gymnasium.register("OwnTimeLimit-v0", lambda: gymnasium.wrappers.TimeLimit(Echo(), 10))


def limit(steps):
    return {"TimeLimit": {"max_episode_steps": steps}}


def launch_problems(env, wrappers, **fields):
    spec = parse_spec({"env": env, "algorithm": "ppo", "steps": 10, "wrappers": wrappers, **fields})
    answer = probing.probe(ProbeRequest(spec=spec), [])
    assert (answer.problems, bool(answer.spaces)) == ([], True)
    return answer.launch_problems


@pytest.mark.parametrize(
    ("env", "wrappers", "remedy"),
    [
        ("CartPole-v1", [limit(1000)], "after 500 steps. For longer ones, leave it out and set env_kwargs"),
        ("CartPole-v1", [limit(500)], "after 500 steps. Leave it out."),
        ("CartPole-v1", [SKIP, limit(200)], "env_kwargs: {max_episode_steps: 800}"),
        ("CartPole-v1", [limit(100), limit(200)], "Leave out the earlier TimeLimit"),
        ("OwnTimeLimit-v0", [limit(20)], "the environment's own code"),
        ("MountainCarContinuous-v0", [UNIT_RANGE], "already"),
        ("UnboundedActions-v0", ["ClipAction"], "Give the environment's action_space bounds"),
        ("CartPole-v1", [{"FrameSkip": {"skip": 1}}], "2 or more"),
        ("Blackjack-v1", [{"FilterObservation": {"filter_keys": [0, 1, 2]}}], "only the parts to keep"),
    ],
)
def test_it_is_refused_with_the_way_to_get_the_effect(env, wrappers, remedy):
    ((field, message),) = launch_problems(env, wrappers)
    assert field == "wrappers"
    assert message.startswith(f"{''.join(wrappers[-1])} would have no effect")
    assert remedy in message


@pytest.mark.parametrize(
    ("env", "wrappers", "fields"),
    [
        ("Pendulum-v1", ["ClipAction", {"FrameStackObservation": {"stack_size": 4}}], {}),  # the manual's example
        ("Pendulum-v1", [UNIT_RANGE], {"algorithm": "sac"}),
        ("CartPole-v1", [limit(499), "FlattenObservation"], {}),
        ("CartPole-v1", [SKIP, limit(124)], {}),
        ("CartPole-v1", [limit(1000)], {"env_kwargs": {"max_episode_steps": -1}}),
        ("CartPole-v1", [limit(1000)], {"evaluation": {"env_kwargs": {"max_episode_steps": 2000}}}),
        ("Blackjack-v1", [limit(1000), {"FilterObservation": {"filter_keys": [0, 1]}}], {}),
    ],
)
def test_one_that_changes_something_is_accepted(env, wrappers, fields):
    assert launch_problems(env, wrappers, **fields) == []


@pytest.mark.parametrize("backend", ["torch"])
def test_a_run_that_has_one_already_resumes_and_plays(train, score):
    spec = {"wrappers": [limit(20)]}
    resumed = train("Echo-v0", 20, "a2c", spec=spec, folder=train("Echo-v0", 10, "a2c", spec=spec).folder)
    assert score(resumed).metrics["eval/mean_reward"] == resumed.ended.eval_mean


@pytest.mark.long
def test_the_command_refuses_it(tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text(f"{{env: CartPole-v1, algorithm: a2c, steps: 5, backend: torch, wrappers: [{limit(1000)}]}}")
    result = harness.triga("train", spec, "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "env_kwargs: {max_episode_steps: 1000}" in result.stderr
