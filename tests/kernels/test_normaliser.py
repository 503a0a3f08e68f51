from dataclasses import replace

import numpy as np

from tests.kernels import cases
from triga.kernels.config import Normalisation
from triga.kernels.normaliser import Normaliser, merge_moments


def test_several_actors_statistics_add_up_to_those_of_all_their_steps():
    config = replace(cases.random_case("dqn", 0).config, normalisation=Normalisation(10, None))
    blocks = 1000 + np.random.default_rng(0).standard_normal((6, 50, config.features), np.float32)
    whole, merged, actors = Normaliser(config), Normaliser(config), [Normaliser(config), Normaliser(config)]
    for number, block in enumerate(blocks):
        whole.track_observations(block)
        actor = actors[number % 2]
        before = actor.observation_moments.copy()
        actor.track_observations(block)
        merge_moments(merged.observation_moments, before, actor.observation_moments)
        if number == 2:
            actor.load_state(merged.state())
    np.testing.assert_allclose(merged.observation_moments, whole.observation_moments, rtol=1e-6)
