import pytest

from triga.workers.training.coordinator.core_balancing import CoreSplit, RoleLoad, rebalance


@pytest.mark.parametrize(
    ("current", "load", "expected"),
    [
        ((1, 3), (0.0, 0.9, 0.2), (2, 1)),  # the learner is behind
        ((3, 1), (0.0, 0.6, 0.4), (3, 1)),  # but its actor needs the core that is left
        ((3, 1), (0.6, 0.0, 1.0), (2, 2)),  # the actors are behind
        ((1, 3), (0.2, 0.0, 3.0), (1, 3)),  # but every core is in use
        ((2, 2), (0.05, 0.1, 1.8), (2, 2)),  # neither is
    ],
)
def test_cores_go_to_the_side_that_is_behind(current, load, expected):
    assert rebalance(CoreSplit(*current), CoreSplit(4, 4), 4, RoleLoad(*load)) == expected
