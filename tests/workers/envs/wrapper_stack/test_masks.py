"""Action masks survive wrappers. Doors raises at a forbidden action, so a run that finishes took none."""

import gymnasium
import pytest

from tests.environments import Doors
from tests.workers.envs.wrapper_stack.test_normalize_wrappers import as_saved_by_the_first_release
from triga.workers.envs.adapter import EnvAdapter

pytestmark = pytest.mark.parametrize("backend", ["torch"])
SOURCES = {"method": "action_masks()", "info": "info['action_mask']", "observation": "observation['action_mask']"}
STACK = {"FrameStackObservation": {"stack_size": 2}}
SKIP = {"FrameSkip": {"skip": 3}}


class DropsInfo(gymnasium.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        *rest, info = self.env.step(action)
        info.clear()
        return *rest, info


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "wrappers", [["FlattenObservation"], [STACK], ["TimeAwareObservation", STACK], ["FlattenObservation", SKIP]]
)
def test_masks_survive_a_specs_wrappers(train, score, source, wrappers):
    run = train("Doors-v0", 40, "a2c", n_envs=2, spec={"env_kwargs": {"source": source}, "wrappers": wrappers})
    assert run.ended.state == "finished", run.ended.reason
    assert run.checkpoint.metadata["spaces"]["masks"] == SOURCES[source]
    assert score(run).metrics["eval/mean_reward"] == run.ended.eval_mean


@pytest.mark.parametrize(
    ("source", "wrap"),
    [
        ("info", DropsInfo),
        ("observation", gymnasium.wrappers.FlattenObservation),
        ("observation", lambda env: gymnasium.wrappers.DelayObservation(env, 1)),
    ],
)
@pytest.mark.parametrize("roles", ["", "actor evaluator"])
def test_masks_survive_registered_wrappers(train, register, source, wrap, roles):
    run = train(register(lambda: wrap(Doors(source)), max_episode_steps=10), 40, "a2c", roles=roles)
    assert run.ended.state == "finished", run.ended.reason


def test_a_mask_beneath_a_wrapper_with_other_actions_is_refused_with_the_remedy(train, register):
    def make():
        env = gymnasium.wrappers.FlattenObservation(Doors("observation"))
        return gymnasium.wrappers.TransformAction(env, lambda action: action, gymnasium.spaces.Discrete(2))

    assert "action_masks: false" in train(register(make, max_episode_steps=10), 20, "a2c").ended.reason


class Lenient(Doors):
    def step(self, action):
        return super().step(self.open.argmax())


@pytest.mark.parametrize("roles", ["", "actor"])
def test_a_run_of_the_first_release_that_missed_its_masks_still_resumes(train, register, monkeypatch, roles):
    env = register(lambda: gymnasium.wrappers.FlattenObservation(Lenient("observation")), max_episode_steps=10)
    with monkeypatch.context() as patch:
        patch.setattr(EnvAdapter, "find_masks", lambda *_: None)
        old = as_saved_by_the_first_release(train(env, 20, "a2c"))
    resumed = train(env, 40, "a2c", folder=old.folder, roles=roles)
    assert resumed.ended.state == "finished", resumed.ended.reason
    assert "began without the action masks" in resumed.warnings[0]
    assert train(env, 20, "a2c", spec={"init_from": str(old.folder)}).checkpoint.metadata["action_masks"]
