"""Sweeps and pipelines through the controller, with hosts that report scores and train nothing."""

import math
from collections import Counter
from datetime import timedelta

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from tests import harness
from tests.webapp.conftest import STARTED, FakeHost
from triga.core import checkpoints
from triga.core.documents import read_yaml
from triga.core.errors import BadInput
from triga.core.protocol import Ended
from triga.webapp.accounts import access
from triga.webapp.accounts.models import Project, Role
from triga.webapp.controller import dispatch
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments.models import Artifact, Attempt, Experiment, Run
from triga.webapp.notifications.models import Ending
from triga.webapp.pool.models import Device
from triga.webapp.studies import reconciler, services
from triga.webapp.studies.examples import catalogue
from triga.webapp.studies.models import Study
from triga.webapp.studies.pipelines import pipeline_file
from triga.webapp.studies.reporting import reports
from triga.webapp.studies.schedule import planner
from triga.webapp.studies.sweeps import samplers

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 900, "hyperparameters": {"learning_starts": 10}}
RATE = {"learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}}


def peaked(claim):
    """Best at a learning rate of 1e-3, and better with more steps."""
    rate = claim.spec.hyperparameters["learning_rate"]
    return (claim.halt_at or claim.spec.steps) / 100 - abs(math.log10(rate) + 3) + claim.seed / 1000


class Lab:
    def __init__(self, admin):
        self.controller, self.admin, self.claims = Controller(), admin, []
        self.hosts = [FakeHost("lab1", self.controller, cores=4)]

    def launch(self, is_sweep=True, **document):
        document = {"spec": SPEC, "scheduler": "heft", "measure": False, **document}
        return services.launch(document, is_sweep, self.admin, access.project_to_work_in(self.admin))

    def look(self):
        self.controller._conductor.reconcile()
        for search, _ in self.controller._conductor._searches.values():
            search.result()
        self.controller._conductor.reconcile()
        dispatch.dispatch()
        return list(Attempt.objects.filter(ended=None).select_related("device"))

    def step(self, score=peaked):
        """Every run that has a device ends. A score of None is a failure."""
        for attempt in self.look():
            host = next(it for it in self.hosts if it.record.pk == attempt.device.host_id)
            if not (claim := dispatch.claim(host.record, attempt.pk)):
                continue
            self.claims.append(claim)
            host.report(attempt.pk, 1, STARTED.model_copy(update={"step": attempt.run.step}))
            steps, mean = claim.halt_at or claim.spec.steps, score(claim)
            ended = (
                Ended(state="stopped", halt_mean=mean, steps=steps)
                if claim.halt_at
                else Ended(state="finished", eval_mean=mean, steps=steps)
            )
            if mean is None:
                ended = Ended(state="failed", cause="diverged", reason="It diverged.")
            else:
                host.upload(attempt, checkpoints.checkpoint_name(steps), steps)
            host.report(attempt.pk, 2, ended)

    def finish(self, study, score=peaked):
        def has_ended():
            self.hosts[0].send_heartbeat()
            self.step(score)
            study.refresh_from_db()
            return study.state != "running"

        harness.wait_for(has_ended, 100, lambda: f"{list(Run.objects.values('state', 'held', 'reason'))} {study.plan}")
        return reports.build_sweep_report(study.steps.get()) if study.is_sweep else reports.build_pipeline_report(study)


@pytest.fixture
def lab(admin, monkeypatch):
    monkeypatch.setattr(reconciler, "_REPLAN_SECONDS", 0)
    monkeypatch.setattr(samplers, "_DRAWING_SECONDS", math.inf)
    return Lab(admin)


def test_a_grid_tries_each_point_and_confirms_the_winner_on_fresh_seeds(lab, browser):
    search = {"learning_rate": RATE["learning_rate"], "net_arch": [[8], [16, 16]]}
    sweep = lab.finish(study := lab.launch(search=search, method="grid", seeds=2, confirm=3))
    assert sorted(tuple(it.settings.values()) for it in sweep.trials) == [
        (a, b) for a in (1e-5, 1e-3, 0.1) for b in ([8], [16, 16])
    ]
    assert (sweep.status, sweep.winner.settings["hyperparameters.learning_rate"]) == ("finished", 1e-3)
    assert Counter(claim.seed for claim in lab.claims) == {1: 6, 2: 6, 3: 1, 4: 1, 5: 1}
    assert (sweep.winner.score, sweep.confirmed.score) == pytest.approx((9.0015, 9.004))
    assert sweep.confirmed.high - sweep.confirmed.score == pytest.approx(4.303 * 0.001 / 3**0.5, rel=1e-3)
    assert [it.name for it in Experiment.objects.filter(archived=False)] == [f"{study} · winner"]
    grown = browser.post(f"/api/v1/experiments/{sweep.confirmed.experiment}/seeds").json()
    assert (grown["spec"]["seeds"], grown["spec"]["evaluation"]["every"]) == ([3, 4, 5, 6], None)
    assert [it.link for it in Ending.objects.all()] == [sweep.url]
    page = browser.get(sweep.url).content.decode()
    assert (page.count("<polyline"), page.count('id="trial-'), "Planned beside actual" in page) == (6, 6, True)


def test_the_notice_of_an_end_has_the_id_that_the_api_takes(lab, browser, monkeypatch):
    facts = {}
    monkeypatch.setattr("triga.webapp.notifications.endings.notify", lambda *given: facts.update(given[-1]))
    pipeline = lab.finish(lab.launch(is_sweep=False, steps={"a": {"do": "train"}, "b": {"do": "train"}}))
    sweep = lab.finish(study := lab.launch(search=RATE, trials=2, confirm=0))
    assert (facts["pipeline"], facts["sweep"]) == (pipeline.id, sweep.id)
    assert browser.get(f"/api/v1/sweeps/{facts['sweep']}").json()["name"] == study.name


def test_tpe_closes_in_finds_what_matters_and_survives_a_restart(lab):
    study = lab.launch(
        search=RATE | {"tau": {"low": 0.1, "high": 1}, "batch_size": {"low": 8, "high": 64}},
        trials=36,
        parallel=3,
        confirm=0,
    )
    for _ in range(5):
        lab.step()
        assert study.steps.get().trials.filter(state="running").count() <= 3
    lab.controller = lab.hosts[0]._controller = Controller()
    sweep = lab.finish(study)
    misses = [9.001 - it.score for it in sorted(sweep.trials, key=lambda it: it.number)]
    assert len(misses) == len(lab.claims) == 36
    assert sum(misses[-12:]) / 12 < 0.75  # at random, 1
    assert next(iter(sweep.importance)) == "hyperparameters.learning_rate"
    assert {type(it.settings["hyperparameters.batch_size"]) for it in sweep.trials} == {int}


def test_halving_gives_only_the_best_more_steps_under_the_whole_runs_schedules(lab):
    sweep = lab.finish(lab.launch(search=RATE, method="random", halving=True, budget={"steps": 2150}, confirm=0))
    assert Counter((it.spec.steps, it.halt_at, len(it.checkpoints)) for it in lab.claims) == {
        (900, 100, 0): 9,
        (900, 300, 1): 3,
        (900, None, 2): 1,
    }
    assert [(it.status, it.steps) for it in sweep.trials] == [
        ("finished", 900),
        *[("pruned", 300)] * 2,
        *[("pruned", 100)] * 6,
    ]
    assert [it.scores[0] for it in sweep.trials] == sorted((it.scores[0] for it in sweep.trials), reverse=True)


def test_a_population_copies_its_best_and_the_winners_schedule_is_repeated(lab, admin):
    """The newest member scores highest."""
    sweep = lab.finish(
        study := lab.launch(search=RATE, method="pbt", trials=4, pbt={"rounds": 3}, confirm=2),
        lambda it: ord(it.spec.name[-1]),
    )
    by_number, rate = {it.number: it for it in sweep.trials}, lambda it: it.settings["hyperparameters.learning_rate"]
    assert Counter(it.status for it in sweep.trials) == {"finished": 4, "replaced": 2}
    for child in (by_number[5], by_number[6]):
        assert round(rate(child) / rate(by_number[child.parent]), 1) in (0.8, 1.2)
    lineage, trial = [], sweep.winner
    for born in (6, 5, 4):
        trial = by_number[trial.parent] if trial.number > born else trial
        lineage.insert(0, rate(trial))
    repeated = [
        (it.halt_at, it.spec.hyperparameters["learning_rate"], bool(it.checkpoints))
        for it in lab.claims
        if it.seed == 2
    ]
    assert repeated == list(zip((300, 600, None), lineage, (False, True, True), strict=True))
    assert len(set(lineage)) > 1
    stored = set(Artifact.objects.values_list("file", flat=True))
    assert all(map(default_storage.exists, stored))
    services.delete(study, admin)
    assert (Experiment.objects.count(), any(map(default_storage.exists, stored))) == (0, False)


def test_a_failed_seed_fails_its_trial_and_a_hopeless_sweep_gives_up(lab):
    def score(claim):
        return (
            None
            if (claim.seed, claim.spec.hyperparameters["gamma"]) == (2, 0.9)
            else -claim.spec.hyperparameters["gamma"]
        )

    sweep = lab.finish(lab.launch(search={"gamma": [0.9, 0.99]}, method="grid", seeds=2, confirm=0), score)
    assert [(it.status, it.score, it.reason) for it in sweep.trials] == [
        ("finished", -0.99, ""),
        ("failed", None, "Seed 2: It diverged."),
    ]
    hopeless = lab.finish(lab.launch(search=RATE, method="random", trials=500), lambda _: None)
    assert (hopeless.status, len(hopeless.trials) < 40, "It diverged." in hopeless.reason) == ("failed", True, True)


def test_time_runs_out_and_the_best_so_far_is_confirmed(lab):
    study = lab.launch(search=RATE, method="random", trials=100, budget={"time": "1h"}, confirm=1)
    for _ in range(3):
        lab.step()
    study.steps.update(started=timezone.now() - timedelta(minutes=61))
    sweep = lab.finish(study)
    assert (sweep.status, len(sweep.trials) < 60, sweep.confirmed.seeds) == ("finished", True, 1)
    assert "time was up" in sweep.reason


def test_a_stopped_sweep_resumes_where_it_was(lab, browser):
    study = lab.launch(search=RATE, method="random", trials=9, halving={"rungs": 2}, confirm=1)
    for _ in range(2):
        lab.step()
    route = f"/api/v1/sweeps/{study.steps.get().pk}"
    assert browser.post(f"{route}/retry").status_code == 409
    assert browser.post(f"{route}/stop").json()["status"] == "stopped"
    assert not lab.look()
    assert browser.post(f"{route}/retry").json()["status"] == "running"
    assert Counter(it.status for it in lab.finish(study).trials) == {"finished": 3, "pruned": 6}
    assert len(lab.claims) == 9 + 3 + 1


STEPS = {
    "judge": {"do": "evaluate", "from": "more", "episodes": 7, "env_kwargs": {}},
    "tune": {"do": "sweep", "search": {"learning_rate": [1e-3, 0.1]}, "method": "grid", "confirm": 0},
    "rerun": {"do": "train", "from": "tune", "seeds": 3},
    "plain": {"do": "train", "set": {"gamma": 0.5}},
    "best": {"do": "pick", "from": ["plain", "rerun"]},
    "more": {"do": "continue", "from": "best", "steps": 100, "set": {"hyperparameters": {"gamma": 0.7}}},
    "aside": {"do": "train", "after": "tune"},
}


def test_a_pipeline_compares_a_rerun_in_place_of_the_winner_and_owns_up_to_a_tie(lab, browser):
    steps = {name: STEPS[name] for name in ("tune", "rerun", "plain", "best")}
    study = lab.launch(is_sweep=False, steps=steps)
    found = {it.name: it for it in lab.finish(study, lambda it: 1.0).steps}
    assert found["best"].reason == "plain tied with rerun."
    compared = browser.get(f"/pipelines/{study.pk}/").context["comparison"].split("&")
    assert sorted(compared) == sorted(f"experiment={found[name].experiment}" for name in ("rerun", "plain"))


def test_a_failed_step_holds_back_only_what_needs_it_and_results_flow_along_the_edges(lab, browser):
    study = lab.launch(is_sweep=False, steps=STEPS)
    report = lab.finish(study, lambda it: None if it.spec.hyperparameters["gamma"] == 0.5 else peaked(it))
    assert {it.name: it.held_back_by or it.status for it in report.steps} == {
        **dict.fromkeys(("tune", "rerun", "aside"), "finished"),
        **dict.fromkeys(("best", "more", "judge"), "plain"),
        "plain": "failed",
    }
    assert "Held back by plain." in browser.get(report.url).content.decode()
    lab.claims.clear()
    browser.post(f"/studies/{study.pk}/retry/", {"step": "plain"})
    assert lab.finish(study).status == "finished"
    plain, *later = lab.claims
    facts = [(it.seed, it.spec.steps, it.checkpoints, it.only_evaluates, it.spec.evaluation.episodes) for it in later]
    assert sorted(facts) == sorted(
        (seed, 1000, [checkpoints.checkpoint_name(step)], step == 1000, episodes)
        for seed in (2, 3, 4)
        for step, episodes in ((900, 10), (1000, 7))
    )
    assert {(it.spec.hyperparameters["learning_rate"], it.spec.hyperparameters["gamma"]) for it in later} == {
        (1e-3, 0.7)
    }
    assert (plain.seed, {it.spec.evaluation.every for it in later}) == (1, {None})
    continued = Run.objects.get(experiment__trial__step__name="more", seed=2)
    for route in (f"runs/{continued.pk}/again", f"experiments/{continued.experiment_id}/seeds"):
        assert browser.post(f"/api/v1/{route}").status_code == 409


def test_the_plan_puts_the_long_chain_first_and_is_made_again_when_the_pool_changes_or_a_run_overruns(lab):
    Device.objects.update(cores=2)
    steps = {"short": {"do": "train", "seeds": 6}, "long": {"do": "train", "set": {"steps": 10**6}}}
    study = lab.launch(
        is_sweep=False,
        steps=steps | {"tail": {"do": "continue", "from": "long", "steps": 10**6}},
        scheduler="worl",
        measure=False,
    )

    def plans():
        running = lab.look()
        study.refresh_from_db()
        return study.plan["number"], sorted(it.run.steps_wanted for it in running)

    assert plans() == plans() == (1, [900, 10**6])
    lab.hosts.append(FakeHost("lab2", lab.controller, cores=3))
    assert plans() == (2, [900] * 4 + [10**6])
    Run.objects.filter(held=False).update(due=timezone.now())
    assert plans()[0] == plans()[0] == 3
    lab.hosts[1].send_heartbeat(closing=True)
    assert (plans()[0], sum(study.plan["lanes"].values())) == (4, 2)
    assert study.first_plan["number"] == 1


def test_a_study_plans_within_its_projects_fair_share(lab, person):
    from triga.webapp.experiments.services import launch

    launch(SPEC | {"seeds": list(range(9))}, person("other", "elsewhere", Role.MEMBER))
    study = lab.launch(search=RATE, trials=50)
    assert Counter(it.run.experiment.in_study for it in lab.look()) == {True: 2, False: 2}
    study.refresh_from_db()
    assert sum(study.plan["lanes"].values()) == 2


def test_where_planning_fails_the_runs_go_on_and_the_study_says_so(lab, monkeypatch):
    monkeypatch.setattr(planner, "plan", lambda *_: 1 / 0)
    monkeypatch.setattr(
        Lab, "look", lambda self: (self.controller.run_pass(), list(Attempt.objects.filter(ended=None)))[1]
    )
    sweep = lab.finish(lab.launch(search=RATE, trials=2, confirm=0))
    assert (sweep.status, "first come, first served. Planning raised ZeroDivisionError" in sweep.reason) == (
        "finished",
        True,
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            {"search": {name: {"low": 0.1, "high": 0.9, "points": 50} for name in ("gamma", "tau")}, "method": "grid"},
            "search: This sweep has 2,500 trials and 2,500 runs",
        ),
        ({"search": RATE, "trials": 600, "seeds": 10}, "trials: This sweep has 600 trials and 6,000 runs"),
        ({"search": {"lerning_rate": [1]}}, "search.lerning_rate: Unknown key. Did you mean 'learning_rate'?"),
        ({"search": {"gamma": {"low": 0.5, "high": 2}}}, "search.gamma: Must be less than or equal to 1"),
        ({"search": {"gamma": {"low": 0, "high": 1, "log": True}}}, "search.gamma: With log, low must be above 0"),
        ({"search": {"gamma": 0.9}}, "search.gamma: Must be a list"),
        ({"search": {"env": ["a"]}}, "search.env: A sweep varies hyperparameters and env_kwargs"),
        ({"search": {"net_arch": [[8]]}, "method": "pbt"}, "search.net_arch: A population shares checkpoints"),
        (
            {"search": RATE, "halving": {"rungs": 5}},
            "halving: Trials would be judged at step 11, before the first update at 14.",
        ),
        (
            {"search": {"learning_starts": [5, 500]}, "halving": True},
            "halving: Trials would be judged at step 100, before",
        ),
        ({"search": RATE, "budget": {"time": -1.0}}, "budget.time: Must be a time with its unit"),
        ({"search": RATE, "budget": {"steps": 5}}, "budget.steps: One trial takes 900."),
        ({"search": RATE, "budget": {"time": 5}}, "budget.time: Must be a time with its unit"),
        ({"search": RATE, "spec": SPEC | {"steps": 0}}, "spec.steps: Must be greater"),
        (
            {"steps": {"a": {"do": "train", "after": "b"}, "b": {"do": "pick", "from": "a"}}},
            "steps: These form a cycle: a → b → a.",
        ),
        (
            {"steps": {"tune": {"do": "train"}, "b": {"do": "video", "from": "tunes"}}},
            "steps.b.from: There is no step 'tunes'. Did you mean 'tune'?",
        ),
        (
            {"steps": {"a": {"do": "trian"}}},
            "steps.a.do: Must be one of train, sweep, pick, continue, evaluate, video. Did you mean 'train'?",
        ),
        ({"steps": {"a": {"do": "evaluate"}}}, "steps.a.from: This is required"),
        (
            {
                "steps": {
                    "a": {"do": "train"},
                    "b": {"do": "continue", "from": "a", "steps": 5, "set": {"net_arch": [3]}},
                }
            },
            "steps.b.set.net_arch: This comes from a",
        ),
        ({"steps": {"a": {"do": "train", "set": {"env": "Nope-v0"}}}}, "steps.a.env: No worker has Nope-v0."),
    ],
)
def test_a_faulty_study_is_refused_by_name(lab, document, message):
    with pytest.raises(BadInput) as refusal:
        lab.launch("search" in document, **document)
    assert (str(refusal.value)[: len(message)], Study.objects.count()) == (message, 0)


@pytest.mark.parametrize("name", catalogue.EXAMPLES)
def test_every_template_reads_by_itself_and_from_an_experiment(name, launch):
    read = pipeline_file.read_sweep if catalogue.EXAMPLES[name].is_sweep else pipeline_file.read_pipeline
    own = launch(hyperparameters={"learning_rate": "lin_1e-3"}, env_kwargs={}).experiment.spec
    for spec in (None, own):
        _, outlines = read(read_yaml(catalogue.text_of(name, spec)), [])
        assert outlines[0].spec.steps == (1000 if spec else 20_000)


def test_others_cannot_see_a_study_and_viewers_cannot_change_it(lab, person):
    sweep, pipeline = lab.launch(search=RATE, name="<b>x"), lab.launch(is_sweep=False, steps=STEPS, name="<b>x")
    stranger, viewer = person("s", "elsewhere", Role.ADMIN).browser, person("v", "default", Role.VIEWER).browser
    for study in (sweep, pipeline):
        page, route = study.get_absolute_url(), f"/api/v1{study.get_absolute_url()[:-1]}"
        assert [it.get(address).status_code for it in (stranger, viewer) for address in (page, route)] == [
            404,
            404,
            200,
            200,
        ]
        assert [
            it.post(address).status_code
            for it in (stranger, viewer)
            for address in (f"/studies/{study.pk}/stop/", f"{route}/stop")
        ] == [404, 404, 403, 403]
        assert b"<b>x" not in viewer.get(page).content
    assert [it.get("/studies/").content.count(b"&lt;b&gt;x") for it in (stranger, viewer)] == [0, 2]
    listed = [
        [each["name"] for each in it.get(f"/api/v1/{kind}").json()["items"]]
        for it in (stranger, viewer)
        for kind in ("sweeps", "pipelines")
    ]
    assert listed == [[], [], ["<b>x · tune", "<b>x"], ["<b>x"]]


def test_runs_that_are_seen_to_be_brief_are_sent_ahead_within_the_same_cores(lab, browser):
    Device.objects.update(cores=2)
    study = lab.launch(search=RATE, method="random", trials=40)
    assert [it.cores for it in lab.look()] == [1000] * 2
    lab.step()
    harness.wait_for(lambda: lab.step() or len(lab.look()) > 4)
    assert [it.cores for it in lab.look()] == [250] * 8
    lab.finish(study)
    kinds = {
        (it.waits_for_core, it.skips_last_checkpoint, it.spec.log_interval, it.reserved.memory > 10**9)
        for it in lab.claims
        if it.seed == 1
    }
    assert kinds == {(False, False, 4, True), (True, True, 45, True)}
    assert not any(it.skips_last_checkpoint for it in lab.claims if it.seed > 1)
    spent = Run.objects.filter(is_brief=True, is_disposable=True).first()
    spent.artifacts.all().delete()
    assert browser.post(f"/api/v1/runs/{spent.pk}/resume", {"steps": 2000}, "application/json").status_code == 409


def test_no_run_is_brief_where_a_quota_keeps_the_study_off_some_cores(lab, admin):
    Project.objects.update(quota_cores=2)
    lab.finish(lab.launch(search=RATE, method="random", trials=12, confirm=0))
    assert not any(it.waits_for_core for it in lab.claims)


def test_paused_trials_hold_up_no_others_and_the_sweep_says_what_it_waits_for(lab, browser):
    study = lab.launch(search=RATE, method="random", trials=6, confirm=0)
    for attempt in lab.look():
        browser.post(f"/api/v1/runs/{attempt.run_id}/pause")
    harness.wait_for(
        lambda: lab.step() or len(lab.claims) == 2,
        15,
        lambda: f"{list(Run.objects.values_list('state', 'held', 'reason'))}",
    )
    assert "while runs are paused: 4" in reports.build_sweep_report(study.steps.get()).reason
    for run in Run.objects.filter(state="paused"):
        browser.post(f"/api/v1/runs/{run.pk}/resume", {}, "application/json")
    assert (lab.finish(study).reason, len(lab.claims)) == ("", 6)


def test_to_continue_adds_to_the_steps_that_were_really_taken():
    steps = {"a": {"do": "train"}, "b": {"do": "continue", "from": "a", "steps": 1000}}
    _, (_, more) = pipeline_file.read_pipeline(
        {"spec": {"env": "E", "algorithm": "ppo", "steps": 5000}, "steps": steps}, []
    )
    assert more.spec.steps == 6144 + 1000


def test_the_shipped_studies_are_admitted(lab):
    for name in ("sweep", "pipeline"):
        document = read_yaml((harness.ROOT / f"examples/studies/{name}.yaml").read_bytes())
        assert lab.launch(name == "sweep", **document).name == document["name"]
