import numpy as np

from triga.kernels.networks import MlpShape


def test_orthogonal_weights_have_stable_baselines3s_gains():
    weights = MlpShape((5, 8, 3), output_gain=0.01).initial_weights(seed=1, number=0)
    np.testing.assert_allclose(weights["0.weight"].T @ weights["0.weight"], 2 * np.eye(5), atol=1e-6)
    np.testing.assert_allclose(weights["1.weight"] @ weights["1.weight"].T, 1e-4 * np.eye(3), atol=1e-10)
    assert not weights["0.bias"].any()
