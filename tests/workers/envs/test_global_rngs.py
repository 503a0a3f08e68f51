"""An environment that draws from random, np.random or torch repeats like any other."""

import random
import shutil

import numpy as np
import pytest
import torch

from tests.workers.envs import custom_envs  # noqa: F401
from triga.core import checkpoints
from triga.core.spec import Spec
from triga.workers.policies import playback

pytestmark = pytest.mark.parametrize("backend", ["torch"])
each_source = pytest.mark.parametrize("source", ["numpy", "random", "torch"])


def disturb():
    random.seed()
    np.random.seed()
    torch.seed()


def noisy(source, **evaluation):
    return {"env_kwargs": {"source": source}, "evaluation": {"every": 0, "episodes": 1, **evaluation}}


@each_source
def test_an_evaluation_repeats_in_the_command_and_in_a_video(train, score, tmp_path, source):
    run = train("Noisy-v0", 20, "a2c", spec=noisy(source))
    disturb()
    assert score(run).returns == [run.ended.eval_mean]
    checkpoint = checkpoints.load_weights(run.folder, "")
    recorded = playback.record_video(
        Spec.model_validate(checkpoint.metadata["spec"]), checkpoint, tmp_path / "video.webm"
    )
    assert recorded.score == run.ended.eval_mean


@pytest.mark.parametrize("copies", [1, 2])
@each_source
def test_how_a_run_is_evaluated_does_not_change_it(train, source, copies):
    ways = [{}, {"every": 10}, {"every": 20, "episodes": 3}, {"env_kwargs": {"source": source}}]
    first, *others = (train("Noisy-v0", 40, "a2c", n_envs=copies, spec=noisy(source, **way)) for way in ways)
    for other in others:
        assert other.curve("rollout/ep_rew_mean") == first.curve("rollout/ep_rew_mean")
        np.testing.assert_equal(other.checkpoint.arrays, first.checkpoint.arrays)
    assert others[0].ended.eval_mean == others[2].ended.eval_mean == first.ended.eval_mean


@each_source
def test_a_resumed_run_repeats_and_does_not_draw_its_first_numbers_again(train, tmp_path, source):
    folder = train("Noisy-v0", 8, spec=noisy(source)).folder
    folders = [folder, shutil.copytree(folder, tmp_path / "copy")]
    seen = []
    for folder in folders:
        disturb()
        seen.append(train("Noisy-v0", 16, folder=folder, spec=noisy(source)).checkpoint.arrays["replay.observations"])
    np.testing.assert_equal(*seen)
    assert len(set(seen[0][:, 0])) == 16
    assert len(set(seen[0][:, 1])) == 1


def test_an_environment_that_samples_its_spaces_repeats_too(train, score):
    first, second = (train("Sampling-v0", 40, "a2c", spec={"evaluation": {"every": every}}) for every in (0, 10))
    assert first.curve("rollout/ep_rew_mean") == second.curve("rollout/ep_rew_mean")
    assert first.ended.eval_mean == second.ended.eval_mean == score(first).metrics["eval/mean_reward"]
