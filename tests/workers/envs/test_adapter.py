"""An environment that Gymnasium accepts trains correctly, or is refused with the cause. It is never misread."""

import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests import environments
from tests.workers.training.test_trainer import QUICK


def test_an_array_that_is_written_again_learns_like_fresh_ones(train):
    fresh, reused = (train("Echo-v0", 600, spec={"env_kwargs": {"reuse": reuse}}, **QUICK) for reuse in (False, True))
    assert reused.curves() == fresh.curves()
    assert reused.ended.eval_mean == 10


def test_an_endless_episode_cuts_evaluation_short_and_says_how_to_set_a_limit(train):
    outcome = train("Endless-v0")
    assert outcome.ended.state == "finished"
    assert outcome.curve("eval/mean_ep_length") == {200: 10_000}
    assert "max_episode_steps" in outcome.warnings[0]


def test_a_long_episode_that_does_end_is_not_cut(train, scripted):
    outcome = train(
        scripted(length=12_000), 12_000, learning_starts=11_990, spec={"evaluation": {"every": 0, "episodes": 1}}
    )
    assert (outcome.ended.eval_mean, outcome.warnings) == (12_000, [])


@pytest.mark.parametrize("env", ["OldGym-v0", "OldStep-v0", "OldStepLimited-v0", "OldReturn-v0"])
def test_the_old_interface_is_refused_with_what_both_methods_must_become(train, env):
    ended = train(env).ended
    assert ended.cause == "refused"
    assert "reset(self, *, seed=None, options=None)" in ended.reason
    assert "(observation, reward, terminated, truncated, info)" in ended.reason


def test_a_wrong_shape_blames_the_environment_with_both_shapes_and_the_step(train):
    ended = train("Echo-v0", 400, spec={"env_kwargs": {"fail_at": 300, "how": "shape"}}).ended
    assert (ended.state, ended.cause, ended.steps) == ("failed", "environment", 299)
    assert ended.reason == (
        "At step 300, the environment Echo-v0 returned an observation of shape (1,), but its space declares (4,)."
    )


HARMLESS = {
    "list": ("observation", lambda value: value.tolist()),
    "float64": ("observation", lambda value: value.astype(np.float64)),
    "integers": ("observation", lambda value: value.astype(np.int8)),
    "column": ("observation", lambda value: value[:, None]),
    "strided": ("observation", lambda value: np.repeat(value, 2)[::2]),
    "tensor": ("observation", torch.tensor),
    "integer reward": ("reward", int),
    "float32 reward": ("reward", np.float32),
    "boolean reward": ("reward", np.bool_),
    "reward in an array": ("reward", lambda value: np.array([value])),
    "reward in a tensor": ("reward", torch.tensor),
    "NumPy flag": ("terminated", np.bool_),
    "integer flag": ("terminated", int),
    "flag in a list": ("terminated", lambda value: [value]),
    "flag in an array": ("truncated", lambda value: np.array([value])),
    "None for False": ("truncated", lambda value: None),
    "None for info": ("info", lambda value: None),
    "info without numbers": ("info", lambda value: {"text": "a", "array": np.zeros(3), 3: None, "huge": 10**400}),
}


@pytest.mark.parametrize(("name", "change"), HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_form_trains_like_the_usual_one(train, scripted, name, change):
    unusual = scripted(edit=lambda env, values: values.update({name: change(values[name])}))
    assert train(unusual, 120).curves() == train(scripted(), 120).curves()


FAULTY = {
    "NaN observation": ("observation", np.array([0, np.nan, 0, 0]), "not finite"),
    "observation past float32": ("observation", [1e300, 0, 0, 0], "not finite"),
    "scalar observation": ("observation", 1.0, "shape ()"),
    "square observation": ("observation", np.zeros((2, 2)), "shape (2, 2)"),
    "no observation": ("observation", None, "shape ()"),
    "ragged observation": ("observation", [0, [1, 2], 0, 0], "not an array of numbers"),
    "dict observation": ("observation", {"x": 1}, "not an array of numbers"),
    "NaN reward": ("reward", float("nan"), "reward that is not finite"),
    "reward past float32": ("reward", 1e300, "reward that is not finite"),
    "no reward": ("reward", None, "not one number"),
    "text reward": ("reward", "1.0", "not one number"),
    "two rewards": ("reward", np.ones(2), "not one number"),
    "info for a flag": ("truncated", {}, "truncated flag"),
    "text for a flag": ("terminated", "False", "terminated flag"),
    "reward for a flag": ("terminated", 0.5, "terminated flag"),
    "flag for info": ("info", False, "info that is not a dict"),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("name", "value", "cause"), FAULTY.values(), ids=FAULTY)
def test_a_faulty_value_fails_the_run_at_its_step(train, scripted, name, value, cause):
    ended = train(scripted(edit=lambda env, values: len(env.actions) == 7 and values.update({name: value}))).ended
    assert (ended.state, ended.cause) == ("failed", "environment")
    assert ended.reason.startswith("At step 7, the environment")
    assert cause in ended.reason


def test_an_exception_comes_with_its_traceback(train):
    ended = train("Echo-v0", spec={"env_kwargs": {"fail_at": 9}}).ended
    assert "At step 9, the environment Echo-v0 raised RuntimeError: the simulator" in ended.reason
    assert 'environments.py", line' in ended.traceback


def test_an_environment_that_exits_fails_only_its_run(train, scripted):
    ended = train(scripted(edit=lambda env, values: env.time == 3 and sys.exit(0))).ended
    assert (ended.state, ended.cause) == ("failed", "environment")


def test_an_error_in_closing_is_only_a_warning(train, scripted, monkeypatch):
    monkeypatch.setattr(environments.Scripted, "close", lambda self: 1 / 0)
    outcome = train(scripted())
    assert outcome.ended.state == "finished"
    assert "ZeroDivisionError" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "field", "remedy"),
    [
        ({"action_space": spaces.Box(-1, 1, (2,))}, "algorithm", "Try sac, td3"),
        ({"action_space": spaces.MultiDiscrete([2, 2])}, "algorithm", "Discrete actions"),
        ({"action_space": spaces.Dict(a=spaces.Discrete(2))}, "algorithm", "Try ppo or a2c"),
        ({"action_space": spaces.Dict(a=spaces.Text(2))}, "algorithm", "ActionWrapper"),
        ({"observation_space": spaces.Text(5)}, "env", "ObservationWrapper"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "env", "ObservationWrapper"),
        ({"observation_space": "wide"}, "env", "self.observation_space"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_with_a_remedy(train, scripted, arguments, field, remedy):
    ended = train(scripted(**arguments)).ended
    assert ended.cause == "refused"
    assert ended.reason.startswith(f"{field}: ")
    assert remedy in ended.reason
