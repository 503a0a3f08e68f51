"""What a curriculum may name in an environment, and what is refused at launch."""

import numpy as np
import pytest

from tests.workers.envs import ladder  # noqa: F401
from triga.core.errors import BadInput
from triga.core.spec import parse_spec
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvAdapter, EnvConfig


def spec_with(env="WrappedLadder-v0", **curriculum):
    document = {"env": env, "algorithm": "dqn", "steps": 100}
    return parse_spec(document | {"curriculum": {"values": [1, 2], "steps": 10, **curriculum}})


@pytest.mark.parametrize(
    ("curriculum", "error"),
    [
        ({"attribute": "hieght"}, "curriculum.attribute: .* has the attribute 'hieght'. Did you mean 'height'"),
        ({"method": "set_hight"}, "curriculum.method: .* Did you mean 'set_height'"),
        ({"attribute": "set_height"}, "is a method. Give it as curriculum.method"),
        ({"method": "height"}, "is not a method"),
        ({"method": "place"}, "its one argument: missing a required argument: 'y'"),
        ({"method": "step"}, "part of Gymnasium's interface"),
        ({"attribute": "env"}, "part of Gymnasium's interface"),
        ({"attribute": "render_mode"}, "part of Gymnasium's interface"),
        ({"attribute": "simulator"}, "a spec has only plain values"),
        ({"attribute": "fixed"}, "curriculum.values: At the curriculum's level 1, fixed = 1, .* AttributeError"),
        ({"attribute": "clock"}, "reset changed clock from 1 to 0"),
        ({"attribute": "height", "values": [1, "tall"]}, "curriculum.values: 'tall' cannot take the place of height"),
        ({"attribute": "goal", "values": [[0, 0], [1]]}, r"\[1\] cannot take the place of goal"),
        ({"method": "set_height", "values": [1, -1, 2]}, "(?s)values: .*level 2, set_height.-1.*under the ground"),
        ({"method": "set_actions", "values": [2, 3]}, "level 2, .* changed its spaces"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused_with_its_cause(curriculum, error):
    with pytest.raises(BadInput, match=error):
        check.probe_spec(spec_with(**curriculum))


def test_the_value_reaches_the_layer_that_owns_the_attribute_at_the_next_reset():
    env = EnvAdapter(EnvConfig("WrappedLadder-v0", curriculum=spec_with(attribute="height").curriculum))
    env.reset(0)
    env.set_level(1)
    assert (env.step(0)[1], env.episode_level) == (1, 0)
    env.reset()
    assert (env.step(0)[1], env.episode_level) == (2, 1)


def test_a_list_becomes_the_array_or_tuple_that_the_attribute_holds():
    for name, expected in (("goal", np.array([3, 4], np.float32)), ("size", (3, 4))):
        curriculum = spec_with(attribute=name, values=[[1, 2], [3, 4]]).curriculum
        env = EnvAdapter(EnvConfig("Ladder-v0", curriculum=curriculum).for_evaluation())
        env.reset(0)
        value = getattr(env.gym_env.unwrapped, name)
        assert (type(value), repr(value)) == (type(expected), repr(expected))
