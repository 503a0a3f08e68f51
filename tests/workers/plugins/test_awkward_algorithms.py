"""What becomes of a plug-in that cannot be compiled, or whose batch cannot be split."""

import threading

import pytest

from triga.core.protocol import ProbeRequest
from triga.workers.daemon.runners import plugin_probing, probing
from triga.workers.plugins.algorithms import parse_local_spec

pytestmark = pytest.mark.usefixtures("_test_plugins")
TWO_LEARNERS = {"backend": "torch", "placement": {"learner": {"count": 2}}}


def probe(quirk, **spec):
    document = {"env": "CartPole-v1", "algorithm": "awkward", "steps": 200, "hyperparameters": {"quirk": quirk}}
    return probing.probe(ProbeRequest(spec=parse_local_spec(document | spec)), [])


def names_the_operation_and_its_line(reason):
    return "svd" in reason and "awkward_algorithms.py" in reason


def test_auto_trains_on_torch_and_names_the_operation(train):
    run = train("CartPole-v1", 150, "awkward", quirk="singular_values")
    assert (run.ended.state, run.started.backend, run.started.native_env) == ("finished", "torch", False)
    assert names_the_operation_and_its_line(run.started.reason)


@pytest.mark.parametrize("spec", [{"backend": "opencl"}, {"native_env": True}, {"together": True}])
def test_a_spec_that_needs_the_kernel_is_refused(train, spec):
    ended = train("CartPole-v1", 150, "awkward", spec=spec, quirk="singular_values").ended
    assert ended.cause == "refused"
    assert names_the_operation_and_its_line(ended.reason)


def test_a_probe_measures_a_plugin_and_says_whether_it_compiles():
    plain, refused = probe(""), probe("singular_values")
    assert (plain.has_compiled, plain.compile_problem, refused.has_compiled) == (True, "", False)
    assert names_the_operation_and_its_line(refused.compile_problem)
    for answer in (plain, refused):
        assert answer.shapes.parameter_bytes == answer.shapes.policy_bytes == 4 * (5 * 8 + 9 * 2)
        assert answer.shapes.update_flops > 0
        assert answer.working_bytes > answer.shapes.parameter_bytes


def test_a_probe_answers_without_a_trace_that_takes_too_long(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(plugin_probing, "compile_agent", lambda config: release.wait())
    monkeypatch.setattr(probing, "_PLUGIN_SECONDS", 0.2)
    answer = probe("")
    release.set()
    assert answer.spaces
    assert (answer.problems, answer.has_compiled, answer.compile_problem) == ([], False, "")


@pytest.mark.parametrize(
    ("quirk", "cause"),
    [
        ("batch_norm", "buffers"),
        ("dropout", "do not average"),
        ("centred", "do not average"),
        ("sum", "do not average"),
    ],
)
def test_a_batch_whose_samples_depend_on_each_other_is_not_split(train, quirk, cause):
    ((field, message),) = probe(quirk, **TWO_LEARNERS).problems
    assert field == "placement.learner"
    assert cause in message
    ended = train(
        "CartPole-v1", 150, "awkward", spec={"backend": "torch"}, roles="actor learner replay", quirk=quirk
    ).ended
    assert (ended.cause, ended.reason) == ("refused", f"{field}: {message}")


@pytest.mark.parametrize("backend", ["torch", pytest.param("opencl", marks=pytest.mark.long)])
def test_two_learners_train_a_plugin_as_one_does(train):
    one, two = (
        train("CartPole-v1", 40, "policy_gradient", spec={"native_env": False}, roles=roles).checkpoint.arrays
        for roles in ("actor", "actor learner")
    )
    assert two["steps"].tolist() == [8]
    for name in (name for name in one if name.startswith("online")):
        assert two[name] == pytest.approx(one[name], abs=1e-4)
