"""A converted model in an environment: evaluated, and as the start of a run."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.vec_env import VecFrameStack

import triga
from tests.interop.sb3.models import (
    IMAGE,
    MATRIX,
    THREE,
    TINY_IMAGE,
    TORQUES,
    VECTOR,
    Sampled,
    make_model,
    require_same_actions,
    save,
    vec_env,
)
from tests.interop.sb3.policies import samples
from tests.workers.conftest import train  # noqa: F401
from triga.core.errors import BadInput
from triga.core.spec import Spec
from triga.interop import policy_files
from triga.workers.policies import playback

ACTIONS = spaces.Box(-5, 5, (2,))
pytestmark = pytest.mark.parametrize("backend", ["torch"])


@pytest.fixture
def register(backend):
    """Registers an environment with the given spaces. Returns the list of its steps' observations and actions."""
    steps = []

    class Recorded(gymnasium.Wrapper):
        def reset(self, **arguments):
            self.observation, info = super().reset(**arguments)
            return self.observation, info

        def step(self, action):
            steps.append((self.observation, action, self.has_wrapper_attr("action_masks") and self.env.action_masks()))
            self.observation, *rest = super().step(action)
            return self.observation, *rest

    def register(*arguments):
        gymnasium.register("Sampled-v0", lambda: Recorded(Sampled(*arguments)))
        return steps

    yield register
    del gymnasium.registry["Sampled-v0"]


def evaluate(path, **details):
    policy = policy_files.load(path, "POLICY", details={"env": "Sampled-v0", **details})
    return playback.evaluate_saved(Spec.model_validate(policy.metadata["spec"]), policy, 2, None, {})


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "arguments"),
    [
        (SAC, MATRIX, TORQUES, {"normalize": {}}),
        (A2C, TINY_IMAGE, ACTIONS, {}),
        (A2C, TINY_IMAGE, ACTIONS, {"normalize": {}}),
        (A2C, IMAGE, ACTIONS, {"policy": "CnnPolicy", "policy_kwargs": {"ortho_init": False}}),
        (A2C, VECTOR, spaces.Discrete(3, start=-1), {}),
        (MaskablePPO, VECTOR, THREE, {}),
    ],
)
def test_the_environment_gets_the_models_actions(tmp_path, register, algorithm, observations, actions, arguments):
    model = make_model(algorithm, observations, actions, **arguments)
    steps = register(observations, actions, algorithm is MaskablePPO)
    assert len(evaluate(save(model, tmp_path)).returns) == 2
    assert len(steps) == 10
    normaliser = model.get_vec_normalize_env()
    for observation, action, mask in steps:
        given = normaliser.normalize_obs(observation) if normaliser else observation
        masks = {} if mask is False else {"action_masks": mask}
        np.testing.assert_allclose(action, model.predict(given, deterministic=True, **masks)[0], rtol=0, atol=1e-5)


def test_a_stack_of_vectors_needs_its_wrapper(tmp_path, register):
    model = A2C("MlpPolicy", VecFrameStack(vec_env(VECTOR, ACTIONS), 2), policy_kwargs={"ortho_init": False})
    path, steps = save(model, tmp_path), register(VECTOR, ACTIONS)
    with pytest.raises(BadInput, match=r"takes Box\(.*\(8,\).*gives Box\(.*\(4,\).*wrappers"):
        evaluate(path)
    evaluate(path, wrappers=[{"FrameStackObservation": {"stack_size": 2, "padding_type": "zero"}}])
    (first, _, _), (second, action, _) = steps[:2]
    np.testing.assert_allclose(action, model.predict(np.concatenate([first, second]), deterministic=True)[0], atol=1e-5)


def test_other_actions_are_refused(tmp_path, register):
    register(VECTOR, TORQUES)
    with pytest.raises(BadInput, match="The model's actions are Box"):
        evaluate(save(make_model(A2C, VECTOR, ACTIONS), tmp_path))


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "normalize", "settings"),
    [
        (SAC, spaces.Box(1e3, 1e3 + 1, (3,), np.float64), TORQUES, {}, {"normalize": True}),
        (DQN, TINY_IMAGE, spaces.Discrete(30), None, {}),
    ],
)
def test_a_run_starts_from_a_model(tmp_path, train, register, algorithm, observations, actions, normalize, settings):  # noqa: F811
    model = make_model(algorithm, observations, actions, normalize=normalize)
    if normalize is not None:  # The run's few steps must not move the statistics.
        model.get_vec_normalize_env().obs_rms.count = 1e12
    path = save(model, tmp_path)
    register(observations, actions)
    run = train("Sampled-v0", 5, algorithm.__name__, spec={"init_from": str(path)}, net_arch=[7, 5], **settings)
    require_same_actions(model, triga.load(run.folder), samples(observations, 40))


def test_a_spec_that_does_not_fit_is_told_the_models_settings(tmp_path, train, register):  # noqa: F811
    path = save(make_model(A2C, VECTOR, ACTIONS, normalize={"clip_obs": 5}), tmp_path)
    register(VECTOR, ACTIONS)
    run = train("Sampled-v0", 5, "ppo", spec={"init_from": str(path)})
    assert "net_arch: [7, 5]" in run.ended.reason
    assert "clip_obs: 5" in run.ended.reason
