"""Compares the gradients of any back end with those of torch on the CPU."""

from functools import cached_property

import numpy as np

from triga.workers.backends.pytorch import create_torch_agent

# A gradient is a sum over the batch. Its rounding error follows the size of its terms, however small the sum is. So a
# sum that is less than this share of its terms' absolute values is held to this share of them. At a tolerance of 1e-5
# that allows four of float32's epsilons, and a change in the order of the additions was measured at up to one.
SMALLEST_SHARE = 1 / 20


class ExpectedGradients:
    """The gradients that a torch agent gives for one phase of an update, in the state that it has now."""

    def __init__(self, reference, phase, batch, progress, first=0):
        self._config, self._state = reference.config, reference.state()
        self._phase, self._batch, self._progress, self._first = phase, batch, progress, first
        gradients = reference.gradients(phase, batch, progress, first)
        self.arrays = {name: gradient.numpy() for name, gradient in gradients.items()}

    @cached_property
    def terms(self):
        """Each sample's part of each gradient, with the samples along the first axis."""
        config = self._config.without_early_stopping()  # One sample may pass a limit that the batch's mean does not.
        agent, size = create_torch_agent(config, "cpu"), len(self._batch.observations)
        agent.load_state(self._state)
        samples = []
        for index in range(size):
            sample = type(self._batch)(*(column[index : index + 1] for column in self._batch))
            samples.append(agent.gradients(self._phase, sample, self._progress, self._first + index))
        return {name: np.array([sample[name].numpy() for sample in samples]) / size for name in self.arrays}

    def check(self, actual, tolerance=1e-5):
        """Compares array by array, in relative norm. The terms are slow to find, so they are found only if needed."""
        assert actual.keys() == self.arrays.keys()
        for name, expected in self.arrays.items():
            array = np.asarray(actual[name], np.float64)
            assert array.shape == expected.shape
            error = np.linalg.norm(array - expected)
            if error <= tolerance * np.linalg.norm(expected):
                continue
            size_of_terms = np.linalg.norm(np.abs(self.terms[name]).sum(0))
            assert error <= tolerance * SMALLEST_SHARE * size_of_terms, name
