"""The bound on a gradient allows the rounding of a sum whose terms cancel, and no real error."""

import numpy as np
import pytest

from tests.kernels import cases
from tests.kernels.gradients import ExpectedGradients
from triga.workers.backends.pytorch import create_torch_agent

CANCELLING = "critic1.1.bias"


@pytest.fixture(scope="module")
def expected():
    """In this case, the terms of one bias are 370 times the size of their sum."""
    config = cases.random_case("td3", 3).config
    return ExpectedGradients(create_torch_agent(config, "cpu"), 0, cases.batch(config), 0.3)


def test_a_sum_that_cancels_passes_in_any_order_of_addition(expected):
    rng, terms = np.random.default_rng(0), expected.terms[CANCELLING]
    sums = np.array([rng.permutation(terms).cumsum(0, np.float32)[-1] for _ in range(500)])
    assert np.abs(sums / expected.arrays[CANCELLING] - 1).max() > 1e-5
    for total in sums:
        expected.check(expected.arrays | {CANCELLING: total})


def test_a_sum_that_cancels_fails_if_any_term_is_lost_or_the_largest_is_slightly_wrong(expected):
    terms = expected.terms[CANCELLING]
    for error in (*terms, 1e-4 * np.abs(terms).max(), 1e-3 * expected.arrays[CANCELLING], np.nan):
        with pytest.raises(AssertionError, match=CANCELLING):
            expected.check(expected.arrays | {CANCELLING: expected.arrays[CANCELLING] - error})


def test_a_sum_that_does_not_cancel_is_held_to_its_own_size(expected):
    for name in expected.arrays.keys() - {CANCELLING, "critic2.1.bias"}:
        with pytest.raises(AssertionError, match=name):
            expected.check(expected.arrays | {name: expected.arrays[name] * (1 + 1.1e-5)})


@pytest.mark.parametrize(
    "case", [cases.random_case("dqn", 1), cases.random_case("sac", 2), cases.sde_case("ppo", 2)], ids=str
)
def test_the_terms_add_up_to_the_gradient(case):
    config = case.config
    batch = cases.batch(config)
    batch = type(batch)(*(column[:9] for column in batch))
    gradients = ExpectedGradients(create_torch_agent(config, "cpu"), len(config.phases) - 1, batch, 0.3, first=2)
    cases.assert_close({name: terms.sum(0) for name, terms in gradients.terms.items()}, gradients.arrays, 1e-4)
