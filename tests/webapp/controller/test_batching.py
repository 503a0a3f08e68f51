"""Runs that share a launch share one reservation, and are otherwise each their own."""

import pytest

from tests.webapp.conftest import FakeHost, gpu
from triga.core.protocol import Ended
from triga.webapp.controller import batching, claims, dispatch
from triga.webapp.experiments.models import Attempt, Run


def held():
    live = Attempt.objects.filter(ended=None)
    return live.count(), sum(live.values_list("cores", flat=True))


def test_the_room_is_held_until_the_last_has_ended(host, launch):
    launch(together=True, seeds=[1, 2, 3])
    later = launch()
    dispatch.dispatch()
    first, *others = Attempt.objects.order_by("-cores")
    count, cores = held()
    assert (count, Run.objects.get(pk=later.pk).state) == (3, "queued")
    tickets = [claims.claim_attempt(host.record, each.pk).batch_membership for each in (first, *others)]
    assert {(it.batch_id, it.size) for it in tickets} == {(first.batch_key, 3)}
    for left, attempt in ((2, first), (1, others[0])):
        host.report(attempt.pk, 1, Ended(state="finished"))
        assert held() == (left, cores)
    host.report(others[1].pk, 1, Ended(state="finished"))
    dispatch.dispatch()
    assert Attempt.objects.get(ended=None).run == later


def test_trials_with_other_rates_go_along_and_other_shapes_do_not(controller, launch, monkeypatch):
    FakeHost("large", controller, cores=8)
    monkeypatch.setattr(batching, "MAX_BATCH_SIZE", 4)
    for settings in ({"learning_rate": 1e-3}, {"learning_rate": 2e-3}, {"learning_rate": 3e-3}, {"net_arch": [9]}):
        launch(together=True, seeds=[1, 2], hyperparameters=settings)
    dispatch.dispatch()
    keys = list(Attempt.objects.order_by("run").values_list("batch_key", flat=True))
    assert [keys.index(key) for key in keys] == [0, 0, 0, 0, 4, 4, 6, 6]


@pytest.mark.parametrize(("seeds", "placement", "goes"), [(8, "gpu0", True), (7, "gpu0", False), (8, "cpu", False)])
def test_auto_is_for_many_small_runs_on_a_gpu(controller, launch, seeds, placement, goes):
    FakeHost("card", controller, cores=8, accelerators=[gpu().model_copy(update={"drivers": {"opencl": "NVIDIA"}})])
    launch(seeds=list(range(seeds)), placement=f"card/{placement}")
    for _ in range(2):
        dispatch.dispatch()
    assert {key is not None for key in Attempt.objects.values_list("batch_key", flat=True)} == {goes}
