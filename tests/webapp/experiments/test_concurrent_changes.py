"""Several people change the same experiments at once, and nobody's change is lost."""

import contextlib
import itertools
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.storage import default_storage
from django.db import connection, connections, transaction

from tests.marks import long
from tests.webapp.sample_project import SPEC, answer_probes
from triga.webapp.accounts.models import Role
from triga.webapp.experiments import services
from triga.webapp.experiments.launching import probes
from triga.webapp.experiments.models import Experiment, Run, StateTransition

JSON = "application/json"


def form_of(experiment, **typed):
    """Returns what a tab that is opened now would send later, with `typed` edited in it."""
    stored = Experiment.objects.get(pk=experiment.pk)
    shown = {"notes": stored.notes, "tags": " ".join(stored.tag_names)}
    return {f"shown_{name}": text for name, text in shown.items()} | shown | typed


def labels_of(experiment):
    stored = Experiment.objects.get(pk=experiment.pk)
    return stored.notes, stored.tag_names, stored.archived


def test_tabs_that_change_different_things_lose_nothing(browser, launch):
    experiment = launch().experiment
    tabs = [
        form_of(experiment, **typed) for typed in ({"notes": "a"}, {"archived": "on"}, {"tags": "x"}, {"tags": "y"})
    ]
    assert [browser.post(f"/experiments/{experiment.pk}/label/", tab).status_code for tab in tabs] == [302] * 4
    assert labels_of(experiment) == ("a", ["x", "y"], True)


def test_the_second_of_two_notes_comes_back_beside_the_first(browser, launch):
    experiment = launch().experiment
    first, second = form_of(experiment, notes="first <note>"), form_of(experiment, notes="second <note>", tags="x")
    browser.post(f"/experiments/{experiment.pk}/label/", first)
    refused = browser.post(f"/experiments/{experiment.pk}/label/", second).text
    assert "\nsecond &lt;note&gt;</textarea>" in refused
    assert '<p class="log">first &lt;note&gt;</p>' in refused
    assert labels_of(experiment) == ("first <note>", ["x"], False)


def test_a_refused_tag_does_not_take_the_note_with_it(browser, launch):
    experiment = launch().experiment
    refused = browser.post(f"/experiments/{experiment.pk}/label/", form_of(experiment, notes="kept", tags="x" * 41))
    assert f'name="tags" value="{"x" * 41}"' in refused.text
    assert labels_of(experiment) == ("kept", [], False)


@pytest.mark.parametrize("meanwhile", ["notes", "seeds", "delete"])
def test_a_change_made_while_training_further_waits_for_its_probe_stays(browser, host, launch, monkeypatch, meanwhile):
    run = launch()
    host.finish(run, 10)
    route, ask, statuses = f"/api/v1/experiments/{run.experiment_id}", probes.probe_environment, []
    change = {
        "notes": lambda: browser.patch(route, {"notes": "kept", "archived": True}, JSON),
        "seeds": lambda: browser.post(f"{route}/seeds"),
        "delete": lambda: browser.delete(route),
    }[meanwhile]

    def ask_slowly(*arguments):
        monkeypatch.setattr(probes, "probe_environment", ask)
        statuses.append(change().status_code)
        return ask(*arguments)

    monkeypatch.setattr(probes, "probe_environment", ask_slowly)
    statuses.append(browser.post(f"{route}/resume", {"steps": 2000}, JSON).status_code)
    stored = [
        (experiment.notes, experiment.archived, experiment.document["seeds"]) for experiment in Experiment.objects.all()
    ]
    assert (statuses, stored) == {
        "notes": ([200, 200], [("kept", True, [1])]),
        "seeds": ([200, 200], [("", False, [1, 2])]),
        "delete": ([204, 409], []),
    }[meanwhile]


class RandomUsers:
    """Makes random requests about a few experiments, and remembers each change that the server accepted."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.statuses = Counter()
        self.launched, self.deleted, self.deleted_runs, self.emptied = set(), set(), set(), set()
        self.tags, self.notes, self.totals = defaultdict(set), defaultdict(set), defaultdict(set)
        self.seeds_added, self.archived = Counter(), set()
        self.number = 0

    def act(self, client, about=None, name=None):
        """`about` is the experiment that another request is in the middle of. `name` chooses the action."""
        self.number += 1
        runs = list(Run.objects.filter(**({"experiment": about} if about else {})).select_related("experiment"))
        actions = [self.launch, self.tag, self.tag_in_form, self.note, self.add_seed, self.resume, self.resume]
        actions += [self.repeat, self.launch_from_weights, self.read, self.read, self.end, self.delete, self.delete_run]
        action = getattr(self, name) if name else self.random.choice([*actions, self.archive])
        action = action if runs else self.launch
        run, number = self.random.choice(runs) if runs else None, self.number
        return run, lambda: action(client, run, number)

    def accepted(self, response):
        self.statuses[response.status_code] += 1
        assert response.status_code < 500
        if response.status_code in (409, 422) and response["Content-Type"].startswith(JSON):
            assert response.json()["problems"]
        return response.status_code < 400

    def record_launch(self, response):
        if self.accepted(response):
            self.launched.add(response.json()["id"])

    def launch(self, client, run, number):
        self.record_launch(client.post("/api/v1/experiments", SPEC | {"seeds": [1, 2]}, JSON))

    def repeat(self, client, run, number):
        self.record_launch(client.post(f"/api/v1/runs/{run.pk}/again"))

    def launch_from_weights(self, client, run, number):
        self.record_launch(client.post("/api/v1/experiments", SPEC | {"init_from": run.pk}, JSON))

    def tag(self, client, run, number):
        if self.accepted(client.patch(f"/api/v1/experiments/{run.experiment_id}", {"add_tags": [f"t{number}"]}, JSON)):
            self.tags[run.experiment_id].add(f"t{number}")

    def tag_in_form(self, client, run, number):
        stale = {"notes": "stale", "shown_notes": "stale", "tags": f"t{number}"}
        if self.accepted(client.post(f"/runs/{run.pk}/label/", stale)):
            self.tags[run.experiment_id].add(f"t{number}")

    def note(self, client, run, number):
        typed = {"shown_notes": run.experiment.notes, "notes": f"{run.experiment.notes} n{number}"}
        if self.accepted(client.post(f"/experiments/{run.experiment_id}/label/", typed)):
            self.notes[run.experiment_id].add(f"n{number}")

    def archive(self, client, run, number):
        if self.accepted(client.patch(f"/api/v1/experiments/{run.experiment_id}", {"archived": True}, JSON)):
            self.archived.add(run.experiment_id)

    def add_seed(self, client, run, number):
        self.seeds_added[run.experiment_id] += self.accepted(
            client.post(f"/api/v1/experiments/{run.experiment_id}/seeds")
        )

    def resume(self, client, run, number):
        if self.accepted(client.post(f"/api/v1/runs/{run.pk}/resume", {"steps": 1000 * (number + 1)}, JSON)):
            self.totals[run.pk].add(1000 * (number + 1))

    def read(self, client, run, number):
        pages = ["/experiments/", f"/runs/{run.pk}/", f"/experiments/{run.experiment_id}/", "/api/v1/experiments"]
        pages += [f"/api/v1/runs/{run.pk}", f"/launch/?clone={run.experiment_id}"]
        self.accepted(client.get(self.random.choice(pages)))

    def end(self, client, run, number):
        self.accepted(client.post(f"/api/v1/experiments/{run.experiment_id}/stop"))

    def delete(self, client, run, number):
        if self.accepted(client.delete(f"/api/v1/experiments/{run.experiment_id}")):
            self.deleted.add(run.experiment_id)

    def delete_run(self, client, run, number):
        if self.accepted(client.delete(f"/api/v1/runs/{run.pk}")):
            self.deleted_runs.add(run.pk)
            self.emptied.add(run.experiment_id)

    def check(self):
        stored = Experiment.objects.in_bulk()
        assert not self.deleted & stored.keys()
        assert self.launched - self.deleted - self.emptied <= stored.keys()
        assert not Run.objects.filter(pk__in=self.deleted_runs).exists()
        for number, experiment in stored.items():
            seeds = experiment.document["seeds"]
            assert self.tags[number] == set(experiment.tag_names)
            assert self.notes[number] == set(experiment.notes.split())
            assert experiment.archived == (number in self.archived)
            if experiment.document["init_from"]:
                assert default_storage.exists(experiment.starting_weights.file.name)
            assert len(seeds) > self.seeds_added[number]
            assert set(seeds) >= {run.seed for run in experiment.runs.all()} != set()
            assert number in self.emptied or experiment.runs.count() == len(seeds)
        for run in Run.objects.all():
            reasons = " ".join(StateTransition.objects.filter(run=run).values_list("reason", flat=True))
            assert all(f"up to step {total:,}." in reasons for total in self.totals[run.pk])
            assert not self.totals[run.pk] or run.stage_totals[-1] in self.totals[run.pk]


@contextlib.contextmanager
def interrupting(monkeypatch, choose):
    """Before each statement outside a transaction, `choose(begins_transaction)` may give a request to run first."""

    def interleave(begins_transaction):
        request = None if connection.in_atomic_block else choose(begins_transaction)
        if request:
            others.submit(request).result()

    def before_statement(execute, *statement):
        interleave(False)
        return execute(*statement)

    def before_transaction(begin=connection._start_transaction_under_autocommit):
        interleave(True)
        begin()

    monkeypatch.setattr(connections["default"], "_start_transaction_under_autocommit", before_transaction)
    with ThreadPoolExecutor(1) as others, connection.execute_wrapper(before_statement):
        try:
            yield
        finally:
            others.submit(connections.close_all).result()


def end_queued_runs(admin):
    """Ends the queued runs, as if the pool had run them."""
    with transaction.atomic():
        services.stop(list(Run.objects.filter(state="queued")), admin)


@pytest.mark.parametrize("seed", [0, *map(long, range(1, 20))])
def test_interleaved_requests_never_fail_and_lose_no_accepted_change(host, launch, admin, person, monkeypatch, seed):
    """Between any two statements of one request, outside its transactions, another person's whole request may run."""
    for _ in range(4):
        host.finish(launch(), 10)
    answer_probes(monkeypatch)
    users, clients = RandomUsers(seed), [person(name, "default", Role.ADMIN).browser for name in ("ada", "bo", "cy")]
    busy_with = []

    def choose(begins_transaction):
        if busy_with and users.random.random() < 0.12:
            client = users.random.choice(clients[1:])
            return lambda: users.act(client, busy_with[0])[1]()
        return None

    with interrupting(monkeypatch, choose):
        for _ in range(60):
            end_queued_runs(admin)
            run, request = users.act(clients[0])
            busy_with.append(run and run.experiment_id)
            request()
            busy_with.clear()
    users.check()
    assert all(users.statuses[status] for status in (200, 201, 204, 302, 409))


WRITES = [
    "tag",
    "tag_in_form",
    "note",
    "archive",
    "add_seed",
    "resume",
    "repeat",
    "launch_from_weights",
    "delete",
    "delete_run",
]
CONFLICTING_PAIRS = [("note", "note"), ("note", "archive"), ("resume", "resume"), ("delete", "add_seed")]
CONFLICTING_PAIRS += [(name, "delete") for name in ("tag", "repeat", "launch_from_weights")] + [
    ("delete", "launch_from_weights")
]
CONFLICTING_PAIRS += [("add_seed", "add_seed"), ("resume", "note")]


@pytest.mark.parametrize(
    "pairs", [CONFLICTING_PAIRS, long(list(itertools.product(WRITES, WRITES)))], ids=["conflicting", "all"]
)
def test_a_write_between_another_ones_reading_and_writing(host, launch, admin, person, monkeypatch, pairs):
    """Chance seldom brings a given pair together at that moment, so here each pair is."""
    answer_probes(monkeypatch)
    users, (ada, bo) = RandomUsers(0), [person(name, "default", Role.ADMIN).browser for name in ("ada", "bo")]
    waiting = []

    def choose(begins_transaction):
        return waiting.pop() if begins_transaction and waiting else None

    with interrupting(monkeypatch, choose):
        for first, second in pairs:
            host.send_heartbeat()
            run = launch()
            host.finish(run, 10)
            _, request = users.act(ada, run.experiment_id, first)
            waiting.append(users.act(bo, run.experiment_id, second)[1])
            request()
            assert not waiting, (first, second)
            end_queued_runs(admin)
    users.check()
