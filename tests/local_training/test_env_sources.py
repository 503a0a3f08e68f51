"""The forms of `env` that `triga.train` takes."""

import sys
import threading
from pathlib import Path

import gymnasium
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

import triga
from tests.environments import Doors, Echo
from tests.local_training.conftest import curves, refusal, spec_with
from triga.local_training.env_sources import name_of

LIMIT = {"max_episode_steps": 10}


class Counting(Echo):
    """Its rewards depend on all that this instance has been through."""

    closed = False
    scale = 1

    def step(self, action):
        assert not self.closed
        return super().step(action)[0], float(self.scale * self.steps), False, False, {}

    def close(self):
        self.closed = True


def test_an_instance_trains_as_its_class_does_and_stays_open():
    spec, env = spec_with(n_envs=2, env_kwargs=LIMIT), Counting()
    by_class = triga.train(spec, Counting)
    assert by_class.metrics["eval/mean_reward"].tolist() == [55, 155, 255]  # Only evaluations step that copy.
    assert curves(triga.train(spec, lambda: env)) == curves(by_class)
    assert (env.steps, env.closed) == (0, False)
    assert curves(triga.train(spec, env)) == curves(by_class)
    assert (env.steps, env.closed) == (30, False)
    env.close()
    assert env.closed


def test_seeds_and_a_curriculum_get_copies_with_the_instances_changes():
    env = Counting()
    env.scale = 2
    spec = spec_with(steps=20, env_kwargs=LIMIT)
    assert [run.result["eval_mean"] for run in triga.train(spec | {"seeds": [1, 2]}, env).runs.values()] == [110, 110]
    curriculum = {"attribute": "scale", "values": [1, 3], "steps": [10]}
    assert triga.train(spec | {"curriculum": curriculum}, env).result["eval_mean"] == 165
    assert (env.steps, env.scale) == (0, 2)


def test_an_instances_wrappers_work_as_before_afterwards():
    inner = wrappers.NormalizeObservation(wrappers.TimeLimit(Counting(), 10))
    env = wrappers.NormalizeReward(inner)
    before = [dict(vars(layer)) for layer in (env, inner)]
    triga.train(spec_with(steps=20), env)
    assert [vars(layer).keys() for layer in (env, inner)] == [attributes.keys() for attributes in before]
    assert (env.update_running_mean, inner.update_running_mean) == (True, True)
    assert "step" not in vars(env.unwrapped)


def test_an_instance_that_cannot_be_copied_trains_if_one_is_enough():
    env = Counting()
    env.connection = threading.Lock()
    error = str(refusal(spec_with(env_kwargs=LIMIT), env))
    assert all(part in error for part in ("evaluation: ", "cannot pickle", "Pass a function", "{every: 0}"))
    result = triga.train(spec_with(env_kwargs=LIMIT, evaluation={"every": 0, "episodes": 1}), env).result
    assert (result["status"], env.steps, env.closed) == ("finished", 70, False)


def test_a_copy_that_would_differ_from_the_instance_is_not_made_silently(caplog):
    class Rebuilt(Echo, EzPickle):
        def __init__(self):
            Echo.__init__(self)
            EzPickle.__init__(self)

    assert "A copy would share the state" in str(refusal(spec_with(), Doors()))
    triga.train(spec_with(steps=20, env_kwargs=LIMIT), Rebuilt())
    assert caplog.text.count("A copy of Rebuilt is made by its constructor") == 1


@pytest.mark.parametrize(
    ("env", "env_kwargs", "cause"),
    [
        (Echo(), {"reuse": True}, "env_kwargs: An instance is made already"),
        (Echo, {"misspelt": 1}, "env_kwargs: Making Echo raised TypeError"),
        (Echo, {"max_episode_steps": 0}, "env_kwargs: max_episode_steps must be"),
        (lambda: gymnasium.make("Echo-v0"), {"max_episode_steps": 11}, "has a limit of 10 already"),
        (lambda: None, {}, "env: The function must return a gymnasium.Env"),
        (gymnasium.vector.SyncVectorEnv([Echo]), {}, "hyperparameters.n_envs"),
    ],
)
def test_what_cannot_be_made_is_refused(env, env_kwargs, cause):
    assert cause in str(refusal(spec_with(env_kwargs=env_kwargs), env))


def test_a_registered_id_is_recorded_only_for_that_environment():
    made = gymnasium.make("Echo-v0")
    assert name_of(made, "CartPole-v1") == "Echo-v0"
    assert name_of(wrappers.ClipReward(made, 0, 1), "Echo-v0") == "Echo"
    assert name_of(gymnasium.make("Echo-v0", reuse=True), None) == "Echo"
    assert (name_of(lambda: made, "Mine"), name_of(lambda: made, "Echo-v0")) == ("Mine", "custom")
    triga.train(spec_with(steps=20, env_kwargs=LIMIT), Counting, out="out")
    assert "env: Counting\n" in Path("out/spec.yaml").read_text()
    assert "No environment is registered" in str(refusal("out/spec.yaml"))


@pytest.mark.parametrize(
    "form", ["instance", *(pytest.param(form, marks=pytest.mark.long) for form in ("class", "id"))]
)
def test_subprocesses_step_an_environment_that_they_cannot_import(form, monkeypatch):
    class Local(Counting):
        scale = 2

    monkeypatch.setitem(gymnasium.registry, "Local-v0", EnvSpec("Local-v0", Local))
    spec, env = spec_with(n_envs=2, env_kwargs=LIMIT), {"instance": Local(), "class": Local, "id": "Local-v0"}[form]
    assert curves(triga.train(spec | {"env_processes": 1}, env)) == curves(triga.train(spec, Local))


def test_a_resume_warns_that_it_cannot_notice_an_edit(caplog):
    for warnings in (0, 1):
        triga.train(spec_with(steps=20, env_kwargs=LIMIT), Counting, out="out", resume=True)
        assert caplog.text.count("cannot tell whether it has changed") == warnings


CELL = """
class Cell(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, ({size},))
    action_space = gymnasium.spaces.Discrete({size})

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {{}}

    def step(self, action):
        return self.observation_space.high, {reward}, False, False, {{}}
"""


@pytest.mark.parametrize(
    ("form", "changes"),
    [
        ("class", {}),
        ("instance", {}),
        ("id", {}),
        pytest.param("class", {"env_processes": 1}, marks=pytest.mark.long),
        pytest.param("id", {"env_processes": 1}, marks=pytest.mark.long),
        pytest.param("id", {"backend": "opencl"}, marks=pytest.mark.long),
    ],
)
def test_a_class_that_was_defined_again_trains_as_it_is_now(form, changes, monkeypatch):
    """The id is one that has a compiled environment, which must not stand in for the user's."""
    cell = {"__name__": "__main__", "gymnasium": gymnasium}
    for size, reward in ((2, 1), (2, 5), (3, -2)):
        exec(CELL.format(size=size, reward=reward), cell)  # noqa: S102
        monkeypatch.setattr(sys.modules["__main__"], "Cell", cell["Cell"], raising=False)
        monkeypatch.setitem(gymnasium.registry, "CartPole-v1", EnvSpec("CartPole-v1", "__main__:Cell"))
        env = {"class": cell["Cell"], "instance": cell["Cell"](), "id": "CartPole-v1"}[form]
        policy, result, metrics = triga.train(spec_with(steps=20, env_kwargs=LIMIT, **changes), env)
        assert result["eval_mean"] == metrics["rollout/ep_rew_mean"][20] == 10 * reward
        assert policy.predict([[0] * size]).shape == (1,)
