"""A sweep's stages: the search, each rung or round after it, and the winner's confirmation."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np
from django.utils import timezone

from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import ACTIVE
from triga.webapp.pool import selectors
from triga.webapp.studies import samplers, spaces, trials
from triga.webapp.studies.models import Status, Step, Trial
from triga.workers.amounts import read_seconds
from triga.workers.problems import BadInput

_MOST_NEW = 16  # trials in one pass, which holds the database
_FAILURES_AT_THE_START = 10  # with no success, after which the spec itself is the likely fault
_OUT_OF_TIME = "The sweep's time was up."


def advance(step: Step, lanes: int) -> Trial | None:
    """Its result, once it has one. `lanes` is how many runs it may have at once. Raises BadInput if it has failed."""
    while True:
        if step.winner:
            return _confirm(step, step.winner)
        searched = list(step.trials.all())
        running, scored = ([it for it in searched if test(it)] for test in (_is_running, lambda it: it.scores))
        limit = read_seconds(step.sweep.budget.time) if step.sweep.budget.time else 0
        if is_late := bool(
            limit and scored and step.started and timezone.now() > step.started + timedelta(seconds=limit)
        ):
            trials.stop(running, _OUT_OF_TIME)
            step.reason = f"{_OUT_OF_TIME} It had begun {len(searched):,} trials."
        elif not step.stage and len(searched) < (step.sweep.trials or 0):
            if not scored and len(searched) - len(running) >= _FAILURES_AT_THE_START:
                trials.stop(running, "The trials before it had all failed.")
                raise _failure(searched)
            _draw_more(step, searched, lanes)
            return None
        elif running:
            return None
        _close_stage(step, is_late)


def seen_in(searched: Iterable[Trial]) -> list[samplers.Seen]:
    drawn = (it for it in searched if not (it.born or it.confirms))
    return [samplers.Seen(it.draw, it.scores[0] if it.scores else None, it.state == Status.FAILED) for it in drawn]


def halt_of(step: Step) -> int | None:
    last = step.stages[step.stage].last_step
    return last if step.kind == "sweep" and last < step.stages[-1].last_step else None


def _is_running(trial: Trial) -> bool:
    return trial.state == Status.RUNNING


def _spec(step: Step, draw: spaces.Draw) -> dict[str, Any]:
    """In the search, only the evaluations by which a trial is judged are of use."""
    sparing = {} if step.winner or step.spec["evaluation"]["every"] else {"evaluation.every": 0}
    return spaces.with_settings(step.spec, spaces.settings_of(step.sweep.space, draw, step.spec) | sparing)


def _draw_more(step: Step, searched: list[Trial], lanes: int) -> None:
    """Only as they are needed, so that each is drawn with all that is known."""
    sweep = step.sweep
    active = list(
        Run.objects.filter(experiment__trial__step=step, state__in=ACTIVE).values_list("experiment", flat=True)
    )
    free, running = lanes - len(active), len(set(active))
    left = (sweep.trials or 0) - len(searched), (sweep.parallel or _MOST_NEW + running) - running
    if (count := min(_MOST_NEW, *left, -(-free // (sweep.seeds or 1)))) > 0:
        hosts = selectors.pool_view()
        for draw in samplers.suggest(sweep, seen_in(searched), count):
            trials.begin(step, _spec(step, draw), halt_of(step), hosts, draw=draw)


def _close_stage(step: Step, is_late: bool) -> None:
    sweep, ranked = step.sweep, sorted(step.trials.all(), key=lambda it: it.merit, reverse=True)
    if not (alive := [it for it in ranked if it.state in (Status.WAITING, Status.FINISHED)]):
        alive = [it for it in ranked if it.scores and it.merit[0] and it.experiment_id] * is_late
    if not alive:
        raise _failure(ranked)
    count = len(sweep.search_stages(step.spec["steps"]))
    if is_late or step.stage + 1 == count:
        _set_aside([it for it in alive[1:] if it.state == Status.WAITING], Status.PRUNED)
        step.winner = alive[0]
        step.stage = min(count, len(step.stages) - 1)
        return
    step.stage += 1
    assert step.stage < count
    if sweep.pbt:
        kept = _breed(step, alive, sweep.pbt.replace)
    else:
        kept = alive[: sweep.survivors(step.stage)]
        _set_aside(alive[len(kept) :], Status.PRUNED)
    for trial in kept:
        trials.go_on(trial, halt_of(step))


def _breed(step: Step, alive: list[Trial], share: float) -> list[Trial]:
    """The worst, and those that failed, give way to changed copies of the best (Jaderberg et al., 2017)."""
    sweep, count = step.sweep, max(1, int(share * len(alive)))
    kept, random = alive[: max(1, len(alive) - count)], np.random.default_rng([sweep.seed, step.stage])
    _set_aside(alive[len(kept) :], Status.REPLACED)
    for _ in range((sweep.trials or 0) - len(kept)):
        parent = alive[random.integers(count)]
        draw = spaces.perturbed(sweep.space, parent.draw, random)
        trials.begin(step, _spec(step, draw), halt_of(step), draw=draw, parent=parent, scores=parent.scores)
    return kept


def _set_aside(losers: list[Trial], state: Status) -> None:
    Trial.objects.filter(pk__in=[each.pk for each in losers]).update(state=state)


def _confirm(step: Step, winner: Trial) -> Trial | None:
    """On seeds that played no part in choosing it. A population's winner repeats its ancestors' settings in turn."""
    if not step.sweep.confirm:
        return winner
    last = step.trials.filter(confirms=True).last()
    if last and last.state == Status.FINISHED:
        Experiment.objects.filter(pk=last.experiment_id or 0).update(archived=False)
        return last
    if last and last.state == Status.RUNNING:
        return None
    if last and last.state != Status.WAITING:
        raise BadInput.at("", f"The winner was not confirmed. {last.reason}")
    step.stage += bool(last)
    ancestor, round_number = winner, step.stage - len(step.sweep.search_stages(step.spec["steps"]))
    while ancestor.parent and ancestor.born > round_number:
        ancestor = ancestor.parent
    if last and last.draw == ancestor.draw:
        trials.go_on(last, halt_of(step))
        return None
    _set_aside([last] if last else [], Status.REPLACED)
    seeds = (
        last.experiment.document["seeds"]
        if last and last.experiment
        else trials.fresh_seeds(step.study, step.sweep.confirm)
    )
    document = _spec(step, ancestor.draw) | {"seeds": seeds}
    trials.begin(step, document, halt_of(step), draw=ancestor.draw, parent=last, confirms=True)
    return None


def _failure(searched: list[Trial]) -> BadInput:
    first = min((it for it in searched if it.reason), key=lambda it: it.number, default=searched[0])
    return BadInput.at("", f"No trial came through. Trial {first.number}: {first.reason}")
