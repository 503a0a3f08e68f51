"""Split runs as the controller sees them, and the measurements that place them."""

from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from tests.webapp.conftest import STARTED, FakeHost, points, state_of
from triga.core import protocol
from triga.core.errors import BadInput
from triga.core.protocol import (
    BackendCosts,
    Ended,
    Endpoint,
    LinkBenchmarkAnswer,
    LinkSpeed,
    Log,
    PrimitiveTimes,
    RoleStatistics,
    RunStatistics,
)
from triga.webapp.controller import claims, dispatch
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import profiles
from triga.webapp.experiments.models import Attempt, Experiment, Run
from triga.webapp.pool import membership
from triga.webapp.pool.models import DeviceProfile, LinkBenchmark

ENDPOINT = Endpoint(host="h", socket="s", address="", port=1234)
KILLED = Ended(state="failed", cause="killed", reason="Its process was killed.")
LONG = {"steps": 10**9, "hyperparameters": {"train_freq": 1}, "native_env": False}
PINS = {"learner": "lab1/cpu", "actor": {"count": 2, "device": "lab2/cpu"}, "replay": "lab2/cpu"}


@pytest.fixture
def remote(host, controller):
    return FakeHost("lab2", controller, cores=4)


@pytest.fixture
def roles(host, remote, launch):
    """The attempts of a running split run, by role."""
    run = launch(placement=PINS)
    dispatch.dispatch()
    attempts = {attempt.role: attempt for attempt in run.attempts.all()}
    for attempt in attempts.values():
        attempt.claim = claims.claim_attempt(attempt.device.host, attempt.pk)
    host.report(attempts["learner"].pk, 1, STARTED)
    remote.commands()
    return attempts


def put(host, route, message):
    return Client().put(f"/api/v1/worker/{route}", message.model_dump_json(), "application/json", headers=host.headers)


def answer_profiles(host, **figures):
    alone = PrimitiveTimes(**{"env_step": 1e-4, "env_busy": 1e-4, "learn": 1e-4, "learn_with_replay": 1e-4} | figures)
    slow = alone.model_copy(update={"learn": 1e-3, "learn_with_replay": 1e-3})
    costs = {"opencl": BackendCosts(alone=slow, shared=slow), "torch": BackendCosts(alone=alone, shared=alone)}
    numbers = [command[1] for command in host.commands() if command[0] == protocol.PROFILE]
    for number in numbers:
        assert put(host, f"profiles/{number}", protocol.ProfileAnswer(costs=costs)).status_code == 204
    return len(numbers)


def live(run):
    return dict(Attempt.objects.filter(run=run, ended=None).values_list("role", "device_name"))


def test_each_role_is_a_task_on_its_host_with_one_secret_and_finds_its_coordinator(host, remote, roles):
    coordinator, actor = roles["learner"], roles["actor-2"]
    assert live(coordinator.run) == {
        "learner": "lab1/cpu",
        **dict.fromkeys(("actor-1", "actor-2", "replay"), "lab2/cpu"),
    }
    assert len({attempt.claim.topology.link_settings.secret for attempt in roles.values()}) == 1
    assert (
        actor.claim.coordinator_attempt,
        actor.claim.topology.assignment.number,
        coordinator.claim.topology.is_coordinator,
    ) == (coordinator.pk, 2, True)

    def find(sender):
        return Client().get(f"/api/v1/worker/attempts/{actor.pk}/coordinator", headers=sender.headers)

    assert find(remote).status_code == 202
    assert put(remote, f"attempts/{coordinator.pk}/coordinator", ENDPOINT).status_code == 409
    assert put(remote, f"attempts/{actor.pk}/coordinator", ENDPOINT).status_code == 409
    assert put(host, f"attempts/{coordinator.pk}/coordinator", ENDPOINT).status_code == 204
    assert (find(remote).json(), find(host).status_code) == (ENDPOINT.model_dump(), 409)
    assert remote.upload(actor, "policy.safetensors", 1) == 409


def test_only_the_coordinator_reports_for_its_run_and_its_end_frees_every_role(host, remote, roles, browser):
    run = roles["learner"].run
    remote.report(roles["actor-1"].pk, 1, points(500), Log(line="hello"))
    statistics = [
        RoleStatistics(name="learner", waiting=0.8),
        RoleStatistics(name="actor-1", rate=1234, backend="opencl"),
    ]
    host.report(
        roles["learner"].pk,
        2,
        points(20),
        points(10, late=1),
        RunStatistics(steps_per_second=77, staleness=3, roles=statistics),
    )
    assert (Run.objects.get(pk=run.pk).step, run.log.get().text) == (20, "hello")
    page = browser.get(run.get_absolute_url()).text
    assert all(text in page for text in ("1,234 steps/s", "waits 80%", "<b>77</b>", "The learner waits for the actors"))
    host.report(roles["learner"].pk, 5, Ended(state="finished"))
    assert not live(run)
    (attempt,) = browser.get(f"/api/v1/runs/{run.pk}/attempts").json()
    assert len(attempt["parts"]) == 3
    assert roles["learner"].secret not in browser.get(f"/api/v1/runs/{run.pk}").text + str(attempt)


def test_a_lost_actor_is_replaced_three_times_and_then_the_run_restarts(remote, roles):
    run = roles["learner"].run
    for _ in range(3):
        remote.report(run.attempts.get(role="actor-1", ended=None).pk, 1, KILLED)
        dispatch.dispatch()
        new = run.attempts.get(role="actor-1", ended=None)
        assert (protocol.START, new.pk) in remote.commands()
        assert claims.claim_attempt(remote.record, new.pk).coordinator_attempt == roles["learner"].pk
        assert state_of(run)[0] == "running"
    remote.report(new.pk, 1, KILLED)
    assert "actor-1 on lab2/cpu: Its process was killed. Restart 1 of 3." in run.transitions.get(state="queued").reason


def test_a_lost_replay_restarts_the_run_and_one_that_was_only_cut_off_leaves_that_to_its_coordinator(remote, roles):
    run = roles["learner"].run
    remote.report(roles["replay"].pk, 1, Ended(state="lost", cause="peer"))
    assert state_of(run)[0] == "running"
    Attempt.objects.filter(pk=roles["replay"].pk).update(ended=None, stored_offsets={})
    remote.report(roles["replay"].pk, 1, KILLED)
    assert Run.objects.get(pk=run.pk).queue_entry.restarts == 1


def test_a_run_whose_last_actor_has_nowhere_to_go_saves_and_waits(host, remote, launch):
    run = launch(placement={"learner": "lab1/cpu", "actor": {"count": 1, "device": "lab2/cpu"}})
    coordinator = host.start_run(run)
    remote.send_heartbeat(leaving=True)
    dispatch.dispatch()
    assert (protocol.STOP, coordinator.pk) in host.commands()
    host.report(coordinator.pk, 2, Ended(state="stopped"))
    dispatch.dispatch()
    assert state_of(run)[1].endswith("The actor needs lab2/cpu, and lab2/cpu is offline.")


def test_a_pause_goes_to_the_coordinator_alone(host, remote, roles, admin):
    host.commands()
    services.pause([roles["learner"].run], admin)
    assert (host.commands(), remote.commands()) == ([(protocol.STOP, roles["learner"].pk)], [])


def test_an_impossible_pin_is_refused_at_launch(launch):
    with pytest.raises(BadInput, match="no device gpu0"):
        launch(placement={"actor": {"count": 1}, "learner": "gpu0"})
    with pytest.raises(BadInput, match="measured or rated power"):
        launch(objective="energy")
    assert not Run.objects.exists()


def test_a_run_that_was_queued_before_there_was_a_composer_starts_fused(host, launch):
    run = launch(**LONG)
    Experiment.objects.update(probed_workload=None)
    host.start_run(run)
    assert (state_of(run)[0], host.claim.topology) == ("running", None)


def test_a_split_run_gives_back_idle_cores_when_another_run_needs_them(controller, admin):
    big = FakeHost("big", controller, cores=4)
    document = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 10**5, "native_env": False}
    first = services.launch(document | {"placement": {"actor": {"count": 6}}}, admin).runs.get()
    coordinator = big.start_run(first)
    assert sum(attempt.cores for attempt in first.attempts.all()) > 1000
    services.launch(document | {"resources": {"cores": 3}}, admin)
    dispatch.dispatch()
    assert (protocol.STOP, coordinator.pk) in big.commands()
    assert "idle devices" in state_of(first)[1]


def test_a_run_of_few_steps_starts_at_once_on_an_estimate(host, remote, launch):
    run = launch()
    dispatch.dispatch()
    run.refresh_from_db()
    assert (run.state, run.execution.parsed_placement.is_fused, run.execution.parsed_placement.is_measured) == (
        "starting",
        True,
        False,
    )
    assert not DeviceProfile.objects.exists()


def test_a_long_run_is_measured_once_for_identical_devices_and_again_when_the_code_changes(controller, admin):
    big = FakeHost("big", controller, cores=2)

    def start(**spec):
        run = services.launch({"env": "CartPole-v1", "algorithm": "dqn", **LONG, **spec}, admin).runs.get()
        dispatch.dispatch()
        return run

    first = start()
    assert "being measured" in state_of(first)[1]
    assert answer_profiles(big) == 1
    dispatch.dispatch()
    first.refresh_from_db()
    assert [(placed.role, placed.backend) for placed in first.execution.roles[:2]] == [
        ("learner", "torch"),
        ("actor", "opencl"),
    ]
    assert first.execution.parsed_placement.is_measured
    assert [attempt.guaranteed[0] for attempt in first.attempts.order_by("pk")][:2] == [1000, 0]
    services.stop([first], admin)

    second = start(hyperparameters={"train_freq": 1, "learning_rate": 0.1}, resources={"cores": 1})
    assert claims.claim_attempt(big.record, second.attempts.get().pk).fastest_backend == "torch"
    services.stop([second], admin, at_once=True)
    probes = list(big.record.probes.all())
    membership.register(big.record, big.catalogue.model_copy(update={"code_digest": "new"}))
    big.record.probes.bulk_create(probes)
    third = start()
    assert "being measured" in state_of(third)[1]
    DeviceProfile.objects.update(requested=timezone.now() - profiles.PROFILE_TIMEOUT - timedelta(seconds=1))
    dispatch.dispatch()
    third.refresh_from_db()
    assert (third.state, third.execution.parsed_placement.is_measured) == ("starting", False)


def test_a_plan_measures_devices_and_links_and_launches_nothing(host, remote, browser):
    def plan(query=""):
        document = {"env": "CartPole-v1", "algorithm": "dqn", **LONG, "placement": PINS}
        return browser.post(f"/api/v1/plans{query}", document, "application/json").json()

    assert (plan()["is_measuring"], plan()["placements"][0]["is_measured"]) == (False, False)
    assert plan("?measure=true")["is_measuring"]
    benchmark = LinkBenchmark.objects.get()
    assert put(host, f"link-benchmarks/{benchmark.pk}", LinkBenchmarkAnswer(endpoint=ENDPOINT)).status_code == 204
    assert put(host, f"profiles/{DeviceProfile.objects.get().pk}", protocol.ProfileAnswer()).status_code == 409
    put(remote, f"link-benchmarks/{benchmark.pk}", LinkBenchmarkAnswer(speed=LinkSpeed(latency=0.001, bandwidth=1e5)))
    assert answer_profiles(remote) == 1
    (best, *_), is_measuring = plan()["placements"], plan()["is_measuring"]
    assert (best["is_measured"], best["bottleneck"], is_measuring) == (True, "link", False)
    assert not Run.objects.exists()


def test_the_launch_page_draws_the_plan_and_pins_one(host, remote, browser):
    typed = {
        "env": "CartPole-v1",
        "algorithm": "dqn",
        "steps": "1e6",
        "placement.actor": "{device: lab2/cpu, count: 3}",
    }
    page = browser.post("/launch/plan/", typed | {"placement.learner": "lab1/cpu"}).text
    assert all(text in page for text in ("actor \N{MULTIPLICATION SIGN}3", "network", "an estimate", "Measure"))
    assert (
        "There is no device lab9/cpu" in browser.post("/launch/plan/", typed | {"placement.learner": "lab9/cpu"}).text
    )
    assert "placement is for every role" in browser.post("/launch/plan/", typed | {"placement": "fused"}).text
    pinned = browser.post("/launch/", typed | {"pin": "{learner: lab2/cpu, evaluator: auto}"})
    fields = pinned.context["form"].fields
    assert [fields[f"placement.{role}"].value for role in ("actor", "learner", "evaluator")] == ["", "lab2/cpu", "auto"]
    assert not Run.objects.exists()
