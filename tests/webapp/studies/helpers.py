"""Specs, scores and a stand-in pool for the tests of studies."""

import math

from tests import harness
from tests.webapp.conftest import STARTED, FakeHost
from triga.core import checkpoints
from triga.core.protocol import Ended
from triga.webapp.accounts import access
from triga.webapp.controller import claims, dispatch
from triga.webapp.controller.loop import Controller
from triga.webapp.experiments.models import Attempt, Run
from triga.webapp.studies import services
from triga.webapp.studies.reporting import reports

SPEC = {"env": "CartPole-v1", "algorithm": "dqn", "steps": 900, "hyperparameters": {"learning_starts": 10}}
RATE = {"learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}}


def peaked_score(claim):
    """Returns a score that peaks at a learning rate of 1e-3, and rises with the steps."""
    rate = claim.spec.hyperparameters["learning_rate"]
    return (claim.halt_at or claim.spec.steps) / 100 - abs(math.log10(rate) + 3) + claim.seed / 1000


def describe_runs():
    return str(list(Run.objects.values_list("state", "study_control__is_held", "reason")))


class StudyRunner:
    """Runs studies through the controller, on hosts that report scores and train nothing."""

    def __init__(self, admin):
        self.controller, self.admin, self.claims = Controller(), admin, []
        self.hosts = [FakeHost("lab1", self.controller, cores=4)]

    def launch(self, is_sweep=True, **document):
        document = {"spec": SPEC, "scheduler": "heft", "measure": False, **document}
        return services.launch(document, is_sweep, self.admin, access.project_to_work_in(self.admin))

    def dispatch(self):
        """Reconciles, plans and dispatches. Returns the attempts that have a device."""
        self.controller._reconciler.reconcile()
        for search in self.controller._reconciler._searches.values():
            search.future.result()
        self.controller._reconciler.reconcile()
        dispatch.dispatch()
        return list(Attempt.objects.filter(ended=None).select_related("device"))

    def end_runs(self, score=peaked_score):
        """Ends every run that has a device. A score of None is a failure."""
        for attempt in self.dispatch():
            host = next(host for host in self.hosts if host.record.pk == attempt.device.host_id)
            claim = claims.claim_attempt(host.record, attempt.pk)
            if not claim:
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

    def finish(self, study, score=peaked_score):
        def has_ended():
            self.hosts[0].send_heartbeat()
            self.end_runs(score)
            study.refresh_from_db()
            return study.state != "running"

        harness.wait_for(has_ended, 100, lambda: f"{describe_runs()} {study.plan}")
        return reports.build_sweep_report(study.steps.get()) if study.is_sweep else reports.build_pipeline_report(study)


STEPS = {
    "judge": {"do": "evaluate", "from": "more", "episodes": 7, "env_kwargs": {}},
    "tune": {"do": "sweep", "search": {"learning_rate": [1e-3, 0.1]}, "method": "grid", "confirm": 0},
    "rerun": {"do": "train", "from": "tune", "seeds": 3},
    "plain": {"do": "train", "set": {"gamma": 0.5}},
    "best": {"do": "pick", "from": ["plain", "rerun"]},
    "more": {"do": "continue", "from": "best", "steps": 100, "set": {"hyperparameters": {"gamma": 0.7}}},
    "aside": {"do": "train", "after": "tune"},
}
