"""Evaluating and recording a saved policy."""

import av
import gymnasium
import numpy as np
import pytest

from triga.core import checkpoints
from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.workers.policies import playback, video

pytestmark = pytest.mark.parametrize("backend", ["torch"])


class Lamp(gymnasium.Env):
    """It is brighter at each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, dtype="uint8"):
        self.render_mode, self.dtype = render_mode, dtype

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 1.0, self.time == 5, False, {}

    def render(self):
        return np.full((3, 7, 3), 40 * self.time, self.dtype)


gymnasium.register("Lamp-v0", Lamp)


def record(run, path, name=checkpoints.POLICY, **kwargs):
    checkpoint = checkpoints.load(run.folder / name)
    spec = Spec.model_validate(checkpoint.metadata["spec"])
    outcome = playback.record_video(spec, checkpoint, path, env_kwargs=kwargs)
    with av.open(str(path)) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    return outcome, frames, playback.evaluate_saved(spec, checkpoint, 1, None, {}).returns


def test_a_kept_policys_video_is_its_evaluations_first_episode(train, tmp_path):
    run = train("CartPole-v1", 100, "a2c", spec={"evaluation": {"every": 10, "episodes": 1}})
    kept = sorted(path.name for path in run.folder.glob("policy-*"))
    assert kept == [checkpoints.policy_name(10), checkpoints.policy_name(50)]
    outcome, frames, again = record(run, tmp_path / "video.webm", kept[1])
    assert [outcome.score] == again == [checkpoints.load(run.folder / kept[1]).metadata["eval_mean"]]
    assert (len(frames), frames[0].shape) == (outcome.length + 1, (400, 600, 3))


def test_it_has_each_state_and_a_long_episode_is_cut_but_scored_whole(train, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_FRAMES", 4)
    outcome, frames, _ = record(train("Lamp-v0", 10, "a2c"), tmp_path / "video.webm")
    assert [frame.mean() for frame in frames] == pytest.approx([0, 40, 80, 120], abs=4)
    assert (outcome.score, outcome.length, outcome.frames) == (5, 5, 4)


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Echo-v0", {}, "does not list rgb_array"),
        ("Lamp-v0", {"dtype": "float32"}, r"returned float32 of shape \(3, 7, 3\)"),
    ],
)
def test_an_environment_that_draws_nothing_is_told_how(train, tmp_path, env, kwargs, message):
    with pytest.raises(BadInput, match=message):
        record(train(env, 10, "a2c"), tmp_path / "video.webm", **kwargs)
