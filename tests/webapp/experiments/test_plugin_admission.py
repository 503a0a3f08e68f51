"""The server admits, places and batches a plug-in by what a worker's probe says of it."""

import pytest

from tests.webapp.conftest import FakeHost
from triga.core.errors import BadInput
from triga.core.protocol import DeviceInfo, ProbeAnswer
from triga.core.spec import parse_spec
from triga.kernels.algorithms.shapes import AlgorithmShapes
from triga.webapp.controller import claims, dispatch
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Attempt, Experiment
from triga.webapp.pool import membership
from triga.workers.envs import check
from triga.workers.envs.adapter import EnvConfig

PROBLEM = "svd cannot be compiled, at mine.py:7."


@pytest.fixture
def host(controller):
    gpus = [
        DeviceInfo(key=key, kind="gpu", name=key, memory=16 * 10**9, drivers=dict.fromkeys(backends, "driver"))
        for key, backends in (("gpu0", ["opencl", "torch"]), ("gpu1", ["opencl"]))
    ]
    host = FakeHost("lab1", controller, cores=16, accelerators=gpus)
    host.catalogue.plugins.algorithms["mine"] = {"properties": {}}
    membership.register(host.record, host.catalogue)
    return host


@pytest.fixture
def launch_plugin(launch, monkeypatch):
    def launch_plugin(compiles, **spec):
        spaces = check.probe_env(EnvConfig("CartPole-v1")).spaces
        settings = parse_spec({"env": "CartPole-v1", "algorithm": "dqn", "steps": 1000}).settings
        answer = ProbeAnswer(
            spaces=spaces,
            shapes=AlgorithmShapes.of(settings, settings.config(spaces, 1000, seed=0)),
            hyperparameters=settings.model_dump(mode="json") | spec.get("hyperparameters", {}),
            is_gymnasiums=True,
            has_compiled=compiles,
            compile_problem="" if compiles else PROBLEM,
        )
        monkeypatch.setattr(probes, "probe_environment", lambda *_: answer)
        return launch(algorithm="mine", **spec)

    return launch_plugin


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"backend": "opencl"}, "backend"),
        ({"native_env": True}, "native_env"),
        ({"together": True, "seeds": [1, 2]}, "together"),
        ({"placement": {"actor": {"count": 2, "backend": "opencl"}}}, "placement.actor"),
    ],
)
def test_a_spec_that_needs_opencl_is_admitted_only_if_its_plugin_compiles(launch_plugin, spec, field):
    assert launch_plugin(True, **spec).experiment.warnings == []
    with pytest.raises(BadInput) as refusal:
        launch_plugin(False, **spec)
    (problem,) = refusal.value.problems
    assert problem.field == field
    assert problem.message.endswith(PROBLEM)


def test_auto_is_warned_and_its_runner_is_left_to_give_the_reason(launch_plugin, host):
    run = launch_plugin(False, placement="gpu0")
    (warning,) = run.experiment.warnings
    assert warning.endswith(PROBLEM)
    dispatch.dispatch()
    assert claims.claim_attempt(host.record, run.attempts.get().pk).fastest_backend is None


def test_a_device_without_torch_takes_only_a_plugin_that_compiles(launch_plugin):
    assert launch_plugin(True, placement="gpu1")
    with pytest.raises(BadInput, match="supports torch"):
        launch_plugin(False, placement="gpu1")


def test_experiments_that_differ_in_a_rate_share_a_batch(launch_plugin):
    for rate in (0.1, 0.2):
        launch_plugin(True, together=True, seeds=[1, 2], hyperparameters={"learning_rate": rate})
    dispatch.dispatch()
    keys = list(Attempt.objects.values_list("batch_key", flat=True))
    assert keys == [keys[0]] * 4 != [None] * 4


@pytest.mark.parametrize("is_from_0_1_0", [False, True])
def test_auto_batches_only_a_plugin_that_is_known_to_compile(launch_plugin, is_from_0_1_0):
    stored = launch_plugin(True, placement="gpu0", seeds=list(range(8))).experiment.probed_workload
    if is_from_0_1_0:
        del stored["has_compiled"], stored["compile_problem"]
        Experiment.objects.update(probed_workload=stored)
    dispatch.dispatch()
    assert {bool(key) for key in Attempt.objects.values_list("batch_key", flat=True)} == {not is_from_0_1_0}
