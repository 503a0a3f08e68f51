"""What `triga check` and a refused launch say of an environment is true, and shows where its code failed."""

import numpy as np
import pytest
from gymnasium import spaces

from tests.environments import Scripted
from tests.workers.envs import custom_envs  # noqa: F401
from triga.cli.local import check as check_command
from triga.core.errors import BadInput
from triga.core.protocol import ProbeRequest
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import probing
from triga.workers.envs import check


class RemakesItsActions(Scripted):
    def reset(self, **arguments):
        self.action_space = spaces.Discrete(5)
        return super().reset(**arguments)

    def step(self, action):
        return np.full(4, action, np.float32), 1.0, False, False, {}


def test_an_environment_that_repeats_gets_no_warning(register):
    assert check.check_env(register(RemakesItsActions, max_episode_steps=30), {}).warnings == []
    assert check.check_env("NormalizedDrain-v0", {}).warnings == []


def test_one_that_does_not_repeat_is_told_apart_from_one_with_a_global_generator(scripted):
    (warning,) = check.check_env(scripted(observe=lambda _: np.random.default_rng().random(4)), {}).warnings
    assert "may not repeat" in warning
    lottery = scripted(edit=lambda env, values: values.update(reward=np.random.default_rng().random()))
    assert check.check_env(lottery, {}).warnings == [warning]
    (warning,) = check.check_env("Noisy-v0", {}).warnings
    assert "global generator" in warning


def require_size(size):
    assert size > 0


def fails_when_made():
    require_size(0)


def fails_at_step(number):
    return lambda: Scripted(edit=lambda env, values: require_size(number - len(env.actions)))


def assert_shows_where(message):
    assert "Traceback (most recent call last):" in message
    assert "in require_size\n    assert size > 0" in message
    assert "registration.py" not in message
    assert "adapter.py" not in message


@pytest.mark.parametrize("backend", ["torch"])
@pytest.mark.parametrize("make", [fails_when_made, fails_at_step(1)])
def test_a_refusal_has_the_traceback(train, register, make):
    env = register(make)
    assert_shows_where(train(env).ended.reason)
    answer = probing.probe(ProbeRequest(spec=parse_spec({"env": env, "algorithm": "dqn", "steps": 1})), [])
    assert_shows_where(answer.problems[0][1])


def test_check_has_the_traceback(register, capsys):
    with pytest.raises(BadInput) as refusal:
        check_command.run(register(fails_when_made), [], "{}")
    assert_shows_where(str(refusal.value))
    for step in (1, 9):
        assert check_command.run(register(fails_at_step(step)), [], "{}") == 2
        output = capsys.readouterr().out
        assert_shows_where(output)
        assert output.count("Traceback") == 1


def test_a_long_traceback_keeps_both_ends_and_a_misspelt_argument_has_none(register):
    def down(depth):
        return up(depth - 1) if depth else require_size(0)

    def up(depth):
        return down(depth)

    with pytest.raises(BadInput) as refusal:
        check.check_env(register(lambda: down(50)), {})
    assert_shows_where(str(refusal.value))
    assert "lambda: down(50)" in str(refusal.value)
    assert len(str(refusal.value)) < 2000
    with pytest.raises(BadInput) as refusal:
        check.check_env("CartPole-v1", {"gravty": 1})
    assert "Traceback" not in str(refusal.value)


def test_check_warns_of_ignored_seeds_endless_episodes_and_no_reward(scripted):
    env = scripted(length=-1, observe=lambda step: np.random.rand(4), edit=lambda env, values: values.update(reward=0))
    endless, rewardless, unseeded = check.check_env(env, {}).warnings
    assert "max_episode_steps" in endless
    assert "Every reward was 0" in rewardless
    assert "self.np_random" in unseeded
    assert check.check_env("CartPole-v1", {}).warnings == []
