"""Builds a plug-in's config and its kernel without installing it, and compares the kernel with torch."""

from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces

from tests.kernels import cases
from tests.kernels.gradients import SMALLEST_SHARE
from triga.core.spaces import Spaces
from triga.kernels.opencl.role_agent import FusedRoleAgent
from triga.kernels.opencl.runtime import Runtime, find_threaded_device, list_devices
from triga.workers.envs.encoding import actions, observations
from triga.workers.plugins import entry_points, extractors

VECTOR = spaces.Box(-10, 10, (5,))
DISCRETE = spaces.Discrete(3)
BOX = spaces.Box(-1, 1, (2,))


def config_for(settings, action_space=DISCRETE, observation_space=VECTOR, extractor=None, seed=1):
    """`extractor` is called with the observation space, as the class that an entry point names is."""
    described = observations.describe(observation_space) | actions.describe(action_space)
    if extractor:
        with mock.patch.object(entry_points, "load", return_value=extractor):
            extractor = extractors.load("extractor", {}, observation_space)
    return settings.config(Spaces(observations="", actions="", **described), 100_000, seed, extractor)


def kernel_on(device_name, config, cpu):
    """Builds the kernel for a simulated device. Unlike the back end, this does not check it against torch."""
    tiling, threads = (cases.DEVICES | cases.GROUPS)[device_name]
    device = list_devices()[cpu.addresses["opencl"]]
    if threads > 1:
        device = find_threaded_device(device, min(threads, 3))
    return FusedRoleAgent(config, Runtime(device, tiling, share_memory=tiling.vector > 4), threads=threads)


def assert_same_gradients(actual, expected, tolerance=1e-5):
    """Compares each array in relative norm.

    The terms of a gradient may cancel, as a bias's do before batch normalisation, and leave only their rounding errors.
    So an array that is far smaller than the others is held to a share of their mean size.
    """
    assert actual.keys() == expected.keys()
    norms = {name: np.linalg.norm(gradient) for name, gradient in expected.items()}
    for name, gradient in expected.items():
        assert actual[name].shape == gradient.shape
        size = max(norms[name], SMALLEST_SHARE * np.mean(list(norms.values())))
        assert np.linalg.norm(actual[name] - gradient.numpy()) <= tolerance * size, name


def assert_same_statistics(kernel, reference, tolerance=1e-5):
    assert kernel.take_statistics() == pytest.approx(reference.take_statistics(), rel=tolerance, abs=tolerance / 10)


def errors_of_an_update(agent, config, **fields):
    """Makes one update from a fixed batch, and returns each sample's TD error. The config needs `external_batches`."""
    transitions = cases.transitions(config, config.batch_size).ravel()
    for name, values in fields.items():
        transitions[name] = values
    return np.array(agent.learn_from(transitions, np.ones(config.batch_size, np.float32), 0.5))
