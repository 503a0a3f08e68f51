"""An environment that Gymnasium accepts trains correctly, or is refused with the cause. It is never misread."""

import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests import environments
from tests.workers.training.test_trainer import QUICK
from triga.workers.envs import check, info
from triga.workers.envs.encoding import observations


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


def test_a_simulator_with_one_licence_trains_seed_after_seed(train):
    assert [train("Licensed-v0", seed=seed).ended.state for seed in (1, 2)] == ["finished", "finished"]


def test_a_simulator_with_one_licence_is_told_not_to_evaluate_on_the_way(train):
    ended = train("Licensed-v0", spec={"evaluation": {"every": 50}}).ended
    assert (ended.cause, ended.steps) == ("refused", 0)
    assert "the licence is in use" in ended.reason
    assert "every: 0" in ended.reason
    assert not environments.Licensed.in_use


def test_one_instance_handed_out_twice_is_refused(train, backend):
    only = environments.Echo()
    gymnasium.register(f"Singleton{backend}-v0", lambda: only, max_episode_steps=10)
    assert "same instance" in train(f"Singleton{backend}-v0", spec={"evaluation": {"every": 50}}).ended.reason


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
def test_a_harmless_form_trains_like_the_tidy_one(train, scripted, name, change):
    untidy = scripted(edit=lambda env, values: values.update({name: change(values[name])}))
    assert train(untidy, 120).curves() == train(scripted(), 120).curves()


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


def test_a_fault_in_closing_is_only_a_warning(train, scripted, monkeypatch):
    monkeypatch.setattr(environments.Scripted, "close", lambda self: 1 / 0)
    outcome = train(scripted())
    assert outcome.ended.state == "finished"
    assert "ZeroDivisionError" in outcome.warnings[0]


def test_numbers_in_info_and_success_become_curves(train, scripted):
    reused = {}

    def report(env, values):
        reused.update(time=env.time, parts={"half": torch.tensor([0.5])}, is_success=len(env.actions) % 10 == 0)
        values["info"] = reused

    outcome = train(scripted(edit=report), spec={"log_every": 100})
    assert outcome.curve("info/time") == {100: 3, 200: 3}
    assert outcome.curve("info/parts/half") == {100: 0.5, 200: 0.5}
    assert outcome.curve("rollout/success_rate") == {100: 0.5, 200: 0.5}
    assert "info/is_success" not in outcome.curves()


def test_info_with_ever_new_keys_is_capped_aloud(train, scripted):
    outcome = train(scripted(edit=lambda env, values: values.update(info={f"key{len(env.actions)}": 1})))
    assert sum(name.startswith("info/") for name in outcome.curves()) == info.MAX_KEYS
    assert "Only the first 64" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "field", "mend"),
    [
        ({"action_space": spaces.Box(-1, 1, (2,))}, "algorithm", "Try sac, td3"),
        ({"action_space": spaces.MultiDiscrete([2, 2])}, "algorithm", "Discrete actions"),
        ({"action_space": spaces.Dict(a=spaces.Discrete(2))}, "algorithm", "ActionWrapper"),
        ({"observation_space": spaces.Text(5)}, "env", "ObservationWrapper"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "env", "ObservationWrapper"),
        ({"observation_space": "wide"}, "env", "self.observation_space"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_with_a_mend(train, scripted, arguments, field, mend):
    ended = train(scripted(**arguments)).ended
    assert ended.cause == "refused"
    assert ended.reason.startswith(f"{field}: ")
    assert mend in ended.reason


NESTED = spaces.Dict(
    grid=spaces.Box(-1, 1, (2, 3)),
    parts=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    dials=spaces.MultiDiscrete([2, 3], start=[5, -1]),
)


def test_nested_observations_are_laid_out_as_gymnasium_does_in_any_key_order():
    encode = observations.make_encoder(NESTED)
    NESTED.seed(0)
    for _ in range(20):
        value = NESTED.sample()
        np.testing.assert_equal(encode(dict(reversed(value.items()))), spaces.flatten(NESTED, value).astype(np.float32))


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Discrete(3), -1),  # would index the last place
        (spaces.Discrete(3), 3),
        (spaces.Discrete(3), 1.5),
        (spaces.MultiDiscrete([2, 2]), [2, 0]),  # would spill into its neighbour
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2))),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": 0, "b": 0}),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (0,)),
    ],
)
def test_a_value_outside_its_space_is_never_encoded(space, value):
    with pytest.raises(observations.InvalidEnvValue):
        observations.make_encoder(space)(value)


def test_check_warns_of_ignored_seeds_endless_episodes_and_no_reward(scripted):
    env = scripted(length=-1, observe=lambda step: np.random.rand(4), edit=lambda env, values: values.update(reward=0))
    endless, rewardless, unseeded = check.check_env(env, {}).warnings
    assert "max_episode_steps" in endless
    assert "Every reward was 0" in rewardless
    assert "self.np_random" in unseeded
    assert check.check_env("CartPole-v1", {}).warnings == []
