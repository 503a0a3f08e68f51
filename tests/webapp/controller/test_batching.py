"""Batched runs share one allocation, and are otherwise independent."""

import pytest

from tests.webapp.conftest import FakeHost, gpu
from triga.core.protocol import Ended
from triga.webapp.controller import batching, claims, dispatch
from triga.webapp.experiments.models import Attempt, Run


def live_count_and_cores():
    live = Attempt.objects.filter(ended=None)
    return live.count(), sum(live.values_list("cores", flat=True))


def test_the_allocation_is_held_until_the_last_run_has_ended(host, launch):
    launch(together=True, seeds=[1, 2, 3])
    later = launch()
    dispatch.dispatch()
    first, *others = Attempt.objects.order_by("-cores")
    count, cores = live_count_and_cores()
    assert (count, Run.objects.get(pk=later.pk).state) == (3, "queued")
    memberships = [claims.claim_attempt(host.record, member.pk).batch_membership for member in (first, *others)]
    assert {(membership.batch_id, membership.size) for membership in memberships} == {(first.batch_key, 3)}
    for left, attempt in ((2, first), (1, others[0])):
        host.report(attempt.pk, 1, Ended(state="finished"))
        assert live_count_and_cores() == (left, cores)
    host.report(others[1].pk, 1, Ended(state="finished"))
    dispatch.dispatch()
    assert Attempt.objects.get(ended=None).run == later


def test_trials_with_other_rates_are_batched_and_other_shapes_are_not(controller, launch, monkeypatch):
    FakeHost("large", controller, cores=8)
    monkeypatch.setattr(batching, "MAX_BATCH_SIZE", 4)
    for settings in ({"learning_rate": 1e-3}, {"learning_rate": 2e-3}, {"learning_rate": 3e-3}, {"net_arch": [9]}):
        launch(together=True, seeds=[1, 2], hyperparameters=settings)
    dispatch.dispatch()
    keys = list(Attempt.objects.order_by("run").values_list("batch_key", flat=True))
    assert [keys.index(key) for key in keys] == [0, 0, 0, 0, 4, 4, 6, 6]


@pytest.mark.parametrize(
    ("seeds", "placement", "is_batched"), [(8, "gpu0", True), (7, "gpu0", False), (8, "cpu", False)]
)
def test_auto_is_for_many_small_runs_on_a_gpu(controller, launch, seeds, placement, is_batched):
    FakeHost("card", controller, cores=8, accelerators=[gpu().model_copy(update={"drivers": {"opencl": "NVIDIA"}})])
    launch(seeds=list(range(seeds)), placement=f"card/{placement}")
    for _ in range(2):
        dispatch.dispatch()
    assert {key is not None for key in Attempt.objects.values_list("batch_key", flat=True)} == {is_batched}
