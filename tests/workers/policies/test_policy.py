"""`predict` on batches and with sampling, and saving a policy."""

import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st

import triga
from tests.workers.plugins.installing import install_test_plugins
from triga.core import checkpoints
from triga.core.spaces import Spaces
from triga.workers.backends.pytorch import create_torch_agent
from triga.workers.envs.encoding import actions, images, observations, space_json
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.policies.policy import Policy, build_config

VECTOR, BOX = spaces.Box(-1, 1, (3,)), spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
LEAVES = st.sampled_from(
    [
        *(spaces.Box(-1, 1, shape) for shape in [(), (1,), (2,), (2, 2), (1, 2)]),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(2),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("ab"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def untrained(algorithm, observation_space, action_space, masks=None, step=1000, weights=(), **hyperparameters):
    document = {"env": "None-v0", "algorithm": algorithm, "steps": 1000, "hyperparameters": hyperparameters}
    spec = parse_local_spec(document)
    described = observations.describe(observation_space) | actions.describe(action_space)
    shapes = Spaces(
        observations="", actions="", masks=masks, image_shape=images.shape_of(observation_space), **described
    )
    config = build_config(spec, shapes, observation_space, seed=1)
    state = create_torch_agent(config, "cpu").state() if config.plugin else config.initial_state()
    state |= {name: np.float32(value) for name, value in dict(weights).items()}
    metadata = {"spec": spec.model_dump(), "step": step, "seed": 1, "spaces": shapes.model_dump()}
    metadata["observation_space"], metadata["action_space"] = map(space_json.to_json, (observation_space, action_space))
    return Policy(config, state, observation_space, action_space, metadata=metadata)


def stacked(space, samples):
    return concatenate(space, samples, create_empty_array(space, len(samples)))


@given(SPACES, st.integers(1, 3))
def test_a_batch_gets_the_actions_of_its_observations(space, size):
    policy = untrained("ppo", space, BOX, net_arch=[4], ortho_init=False, weights={"online.actor.1.bias": [4, -0.5]})
    space.seed(size)
    samples = [space.sample() for _ in range(size)]
    one_by_one = np.array([policy.predict(sample) for sample in samples])
    assert one_by_one.shape == (size, 2)
    for batch in (stacked(space, samples), samples):
        np.testing.assert_allclose(policy.predict(batch), one_by_one, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=5), spaces.MultiDiscrete([[2, 3]]), spaces.MultiBinary(2), BOX], ids=str
)
@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize("deterministic", [True, False])
def test_a_batch_of_actions_is_in_the_action_space(space, size, deterministic):
    chosen = untrained("a2c", VECTOR, space).predict(np.zeros((size, 3)), deterministic=deterministic)
    assert (chosen.shape, chosen.dtype) == ((size, *space.shape), space.dtype)
    assert all(map(space.contains, chosen))


def test_a_batch_of_images_keeps_its_bytes():
    space = spaces.Box(0, 255, (36, 36, 1), np.uint8, seed=0)
    policy = untrained("ppo", space, spaces.Box(-9, 9, (2,)), cnn="small")
    samples = [space.sample(), np.full(space.shape, 255, np.uint8)]  # Four such bytes are a NaN.
    np.testing.assert_allclose(policy.predict(samples), [policy.predict(sample) for sample in samples], atol=1e-6)
    assert np.isfinite(policy.predict(samples, deterministic=False)).all()


@pytest.mark.parametrize("deterministic", [True, False])
def test_each_observation_has_its_own_mask(deterministic):
    policy = untrained("ppo", VECTOR, spaces.MultiDiscrete([2, 2]), masks="action_masks()")
    masks = np.array([[1, 0, 0, 1], [0, 1, 0, 1]], bool)
    for form in (masks, masks.tolist(), (masks[:, :2], masks[:, 2:]), [np.split(mask, 2) for mask in masks]):
        assert policy.predict(np.zeros((2, 3)), form, deterministic=deterministic).tolist() == [[0, 1], [1, 1]]
    for size in (3, 4):
        with pytest.raises(ValueError, match=f"{size} observations, and not a mask for each"):
            policy.predict(np.zeros((size, 3)), masks[0])


def test_a_bad_batch_is_refused_with_the_cause():
    policy = untrained("dqn", spaces.Dict(a=VECTOR, b=spaces.Discrete(2)), spaces.Discrete(2))
    with pytest.raises(ValueError, match=r"parts differ in length: \[2, 3\]"):
        policy.predict({"a": np.zeros((2, 3)), "b": [0, 0, 0]})
    with pytest.raises(ValueError, match=r"not one of its space's values.* index 1 of the batch"):
        policy.predict({"a": np.zeros((2, 3)), "b": [0, 2]})
    with pytest.raises(ValueError, match=r"of shape \(2, 4\)"):
        policy.predict({"a": np.zeros((2, 4)), "b": [0, 1]})
    with pytest.raises(ValueError, match="only with deterministic=False"):
        policy.predict({"a": np.zeros(3), "b": 0}, rng=0)


def samples_of(policy, rng=0):
    return policy.predict(np.zeros((4000, 3)), deterministic=False, rng=rng)


@pytest.mark.parametrize("algorithm", ["ppo", "a3c"])
def test_choices_are_sampled_by_their_probabilities(algorithm):
    policy = untrained(algorithm, VECTOR, spaces.Discrete(3), weights={"online.actor.2.bias": np.log([0.1, 0.2, 0.7])})
    assert np.bincount(samples_of(policy)) / 4000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


def test_a_gaussian_is_sampled_with_its_deviation():
    chosen = samples_of(untrained("ppo", VECTOR, spaces.Box(-9, 9, (1,)), log_std_init=-1))
    assert (chosen.mean(), chosen.std()) == pytest.approx((0, np.exp(-1)), abs=0.02)


@pytest.mark.parametrize(("step", "epsilon"), [(1000, 0.2), (250, 0.6)])
def test_dqn_explores_at_the_rate_of_the_step_it_was_saved_at(step, epsilon):
    policy = untrained(
        "dqn", VECTOR, spaces.Discrete(2), step=step, exploration_fraction=0.5, exploration_final_eps=0.2
    )
    assert np.mean(samples_of(policy) != policy.predict(np.zeros(3))) == pytest.approx(epsilon / 2, abs=0.02)


def test_td3_has_no_distribution_to_sample():
    policy = untrained("td3", VECTOR, BOX, noise_type="normal", net_arch=[4])
    np.testing.assert_allclose(samples_of(policy)[0], policy.predict(np.zeros(3)), atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("sac", {}), ("sac", {"use_sde": True}), ("ppo", {"use_sde": True}), ("policy_gradient", {})],
)
def test_samples_depend_only_on_the_generator(algorithm, settings, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_test_plugins(tmp_path))
    policy = untrained(algorithm, VECTOR, spaces.Box(-9, 9, (2,)), net_arch=[16], **settings)

    def sample(rng):
        return policy.predict(np.ones((2, 3)), deterministic=False, rng=rng).tolist()

    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    generator = np.random.default_rng(5)
    first = sample(generator)
    assert first[0] != first[1]
    assert sample(5) == first != sample(generator)
    assert sample(None) != sample(None)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def test_a_saved_policy_has_only_what_acts(tmp_path):
    policy = untrained("sac", VECTOR, BOX, net_arch=[4])
    policy.save(tmp_path / "new/mine.safetensors")
    loaded = triga.load(tmp_path / "new/mine.safetensors")
    np.testing.assert_array_equal(samples_of(loaded), samples_of(policy))
    assert all(name.startswith("online.") for name in checkpoints.load(tmp_path / "new/mine.safetensors").arrays)
    for path, cause in (("model.zip", "triga export"), ("new", "Cannot write")):
        with pytest.raises(triga.BadInput, match=cause):
            policy.save(tmp_path / path)
