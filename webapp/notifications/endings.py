"""Records that an experiment has ended, and queues its webhook message."""

from collections import Counter
from statistics import fmean
from typing import Any

from django.dispatch import receiver

from triga.webapp.experiments import signals
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import ENDED_STATES, State
from triga.webapp.notifications import webhooks
from triga.webapp.notifications.models import Ending, Webhook


@receiver(signals.run_ended)
def notify_if_last_run(run_id: int, **kwargs: Any) -> None:
    """Runs in the transaction that ended the run. The lock keeps two runs that end together from both missing it."""
    # An experiment of a study is reported only when the study ends.
    experiment = Experiment.objects.select_for_update(of=["self"]).filter(runs=run_id, in_study=False).first()
    if not experiment or experiment.runs.exclude(state__in=ENDED_STATES).exists():
        return
    stages = ("target_steps", "earlier_stages", "later_totals")
    runs = list(experiment.runs.only("seed", "state", "reason", "cause", "eval_mean", "experiment", *stages))
    rows = [
        {"id": run.pk, "seed": run.seed, "status": run.state, "reason": run.reason, "eval_mean": run.eval_mean}
        for run in runs
    ]
    payload = {"experiment": experiment.pk, "name": experiment.name, "runs": rows}
    notify(experiment, "experiment.ended", _summary(experiment, runs), experiment.get_absolute_url(), payload)


def notify(experiment: Experiment, event: str, text: str, page: str, payload: dict[str, Any]) -> None:
    """Notifies the experiment's owner, and its project's webhook."""
    Ending.objects.create(experiment=experiment, text=text, page=page)
    for webhook in Webhook.objects.filter(project=experiment.project_id):
        webhooks.enqueue(webhook, event, text, payload | {"url": webhook.server_url + page})


def _summary(experiment: Experiment, runs: list[Run]) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in Counter(run.state for run in runs).most_common())
    sentence = f"{experiment.name} has ended: {counts if len(runs) > 1 else runs[0].state}."
    if early := sum(run.stopped_early for run in runs):
        sentence += f" {early} stopped early." if len(runs) > 1 else f" {runs[0].reason}"
    scored = [run for run in runs if run.state == State.FINISHED and run.eval_mean is not None]
    if not scored:
        return sentence
    longest = max((run.stage_totals for run in scored), key=lambda totals: totals[-1])
    scores = [run.eval_mean for run in scored if run.stage_totals == longest and run.eval_mean is not None]
    sentence += f" {'Mean final' if len(scores) > 1 else 'Final'} evaluation {fmean(scores):.4g}"
    if len(scores) < len(scored):
        sentence += f", of the {len(scores)} trained for {longest[-1]:,} steps"
    return f"{sentence}."
