"""An environment that cannot be recorded is told so in plain words."""

import gymnasium
import pytest

from triga.core import checkpoints
from triga.core.protocol import ProbeRequest, RecordRequest
from triga.core.spec import parse_spec
from triga.workers.daemon.runners import probing, recording


class Unfinished(gymnasium.Env):
    """It lists the mode, but does not take it."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}


gymnasium.register("Unfinished-v0", Unfinished)
gymnasium.register("UnfinishedFactory-v0", lambda: Unfinished())
gymnasium.register("UnfinishedForwarded-v0", lambda **keywords: Unfinished(**keywords))


def spec_of(env):
    return parse_spec({"env": env, "algorithm": "a2c", "steps": 10})


@pytest.mark.parametrize("env", ["Unfinished-v0", "UnfinishedFactory-v0"])
def test_the_probe_at_launch_finds_that_it_takes_no_render_mode(env):
    answer = probing.probe(ProbeRequest(spec=spec_of(env)), [])
    assert answer.render_obstacle.startswith(f"{env} takes no render_mode argument.")


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
def test_gymnasiums_own_can_be_recorded(env):
    assert probing.probe(ProbeRequest(spec=spec_of(env)), []).render_obstacle == ""


@pytest.mark.parametrize("backend", ["torch"])
def test_a_factory_that_hides_it_gets_the_same_words_from_the_worker(train, tmp_path):
    env = "UnfinishedForwarded-v0"
    policy = train(env, 10, "a2c").folder / checkpoints.POLICY
    recorded = recording.answer(RecordRequest(spec=spec_of(env), policy=policy, video=tmp_path / "video.webm"), [])
    assert recorded.problem.startswith(f"{env} takes no render_mode argument.")
