"""A sweep's stages: the search, each rung or round after it, and the winner's confirmation."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np
from django.template.defaultfilters import pluralize
from django.utils import timezone

from triga.core.errors import BadInput
from triga.core.units import parse_duration
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.studies import spec_paths, trials
from triga.webapp.studies.models import SETBACKS, Status, Step, Trial
from triga.webapp.studies.sweeps import deduplication, samplers, winners

_MOST_NEW = 16  # trials in one pass, which holds the database
_FAILURES_AT_THE_START = 10  # with no success, after which the spec itself is the likely fault
_OUT_OF_TIME = "The sweep's time was up."
_SCORED = (Status.WAITING, Status.FINISHED)  # a trial that has its score for the current stage


def advance(step: Step, lanes: int) -> Trial | None:
    """Its result, once it has one. `lanes` is how many runs it may have at once. Raises BadInput if it has failed."""
    if step.winner is None:
        _take_back_resumed(step)
    while step.winner is None:
        searched = list(step.trials.filter(confirms=False))
        running = [trial for trial in searched if trial.state == Status.RUNNING]
        undrawn = count_undrawn(step, searched)
        is_last_stage = step.stage + 1 == len(step.halts)
        if (running or undrawn or not is_last_stage) and _is_out_of_time(step, searched):
            _cut_short(step, searched)
        elif undrawn and not _looks_hopeless(step, searched):
            _draw_more(step, searched, lanes)
            return None
        elif running:
            return None
        elif not any(trial.state in _SCORED for trial in searched):
            raise _failure(step, searched)
        elif is_last_stage:
            _choose_winner(step, [trial for trial in searched if trial.state in _SCORED])
        elif step.sweep.pbt:
            _breed(step, searched, step.sweep.pbt.replace)
        else:
            _promote(step, searched)
    return _confirm(step, step.winner)


def seen_in(searched: Iterable[Trial]) -> list[samplers.Seen]:
    drawn = (it for it in searched if not (it.born or it.confirms))
    return [samplers.Seen(it.draw, it.scores[0] if it.scores else None, it.state == Status.FAILED) for it in drawn]


def count_undrawn(step: Step, searched: list[Trial]) -> int:
    """How many of the search's trials have not begun."""
    drawn = [trial for trial in searched if not trial.born]
    left = (step.sweep.trials or 0) - len(drawn)
    combinations = deduplication.count_combinations(step.sweep.space)
    if combinations is not None:  # release 0.1.0 stored sweeps with more trials than combinations
        left = min(left, combinations - len({deduplication.key_of(trial.draw) for trial in drawn}))
    return max(0, left)


def was_cut_short(step: Step, searched: list[Trial]) -> bool:
    """Whether `budget.time` ended the search."""
    if step.winner_id is None:
        return False
    return count_undrawn(step, searched) > 0 or any(trial.reason == _OUT_OF_TIME for trial in searched)


def halt_of(step: Step, stage: int) -> int | None:
    """The step at which the runs of that stage halt to be judged, or None if they train to their end."""
    last = step.stages[stage].last_step
    return last if step.kind == "sweep" and last < step.stages[-1].last_step else None


def spec_of(step: Step, draw: spec_paths.Draw) -> dict[str, Any]:
    """In the search, only the evaluations by which a trial is judged are of use."""
    sparing = {} if step.winner or step.spec["evaluation"]["every"] else {"evaluation.every": 0}
    return spec_paths.with_settings(step.spec, spec_paths.settings_of(step.sweep.space, draw, step.spec) | sparing)


def _take_back_resumed(step: Step) -> None:
    """A failed or stopped trial counts again once somebody resumes one of its runs, unless its stage is over."""
    resumed = (State.QUEUED, State.STARTING, State.RUNNING)
    for trial in step.trials.filter(confirms=False, state__in=SETBACKS, experiment__runs__state__in=resumed):
        if len(trial.scores) >= step.stage:
            Trial.objects.filter(pk=trial.pk).update(state=Status.RUNNING, reason="")


def _is_out_of_time(step: Step, searched: list[Trial]) -> bool:
    """The budget waits for a first score, since there would be no winner without one."""
    if not (step.sweep.budget.time and step.started and _with_own_score(searched)):
        return False
    return timezone.now() > step.started + timedelta(seconds=parse_duration(step.sweep.budget.time))


def _with_own_score(searched: list[Trial]) -> list[Trial]:
    """Those that could win now. A copy in a population begins with only its parent's scores."""
    standing = (trial for trial in searched if trial.state not in (Status.FAILED, Status.REPLACED))
    return [trial for trial in standing if len(trial.scores) > trial.born and trial.experiment_id]


def _looks_hopeless(step: Step, searched: list[Trial]) -> bool:
    """A grid is tried whole: its first trials share some settings, so their failure says little about the rest."""
    if step.sweep.method == "grid" or any(trial.scores for trial in searched):
        return False
    return sum(trial.state in SETBACKS for trial in searched) >= _FAILURES_AT_THE_START


def _draw_more(step: Step, searched: list[Trial], lanes: int) -> None:
    """Only as they are needed, so that each is drawn with all that is known."""
    sweep = step.sweep
    active = list(
        Run.objects.filter(experiment__trial__step=step, state__in=ACTIVE_STATES).values_list("experiment", flat=True)
    )
    free, running = lanes - len(active), len(set(active))
    left = count_undrawn(step, searched), (sweep.parallel or _MOST_NEW + running) - running
    if (count := min(_MOST_NEW, *left, -(-free // (sweep.seeds or 1)))) > 0:
        hosts = selectors.read_hosts()
        for draw in samplers.suggest(sweep, seen_in(searched), count):
            trials.begin(step, spec_of(step, draw), halt_of(step, step.stage), hosts, draw=draw)


def _cut_short(step: Step, searched: list[Trial]) -> None:
    trials.stop([trial for trial in searched if trial.state in (Status.RUNNING, Status.WAITING)], _OUT_OF_TIME)
    winner = _choose_winner(step, _with_own_score(searched))
    step.reason = (
        f"{_OUT_OF_TIME} It had begun {len(searched):,} trial{pluralize(len(searched))}. "
        f"The winner is the best so far, by its score at step {step.halts[len(winner.scores) - 1]:,}."
    )


def _choose_winner(step: Step, candidates: list[Trial]) -> Trial:
    step.winner = winner = max(candidates, key=lambda trial: trial.merit)
    step.stage = min(len(step.halts), len(step.stages) - 1)
    return winner


def _promote(step: Step, searched: list[Trial]) -> None:
    """Successive halving: the best at this rung go on to the next, and the rest are pruned.

    After a retry, some trials have passed this rung already. They compete by the score that they had here.
    """
    stage, step.stage = step.stage, step.stage + 1
    ranked = [trial for trial in searched if len(trial.scores) > stage]
    ranked.sort(key=lambda trial: (-trial.scores[stage], trial.number))
    places = min(len(ranked), step.sweep.survivors(step.stage))
    for place, trial in enumerate(ranked, 1):
        if trial.state not in _SCORED or len(trial.scores) > stage + 1:
            continue
        if place <= places:
            trials.go_on(trial, halt_of(step, step.stage))
        else:
            rank = f"It ranked {place} of {len(ranked)} at rung {stage + 1}, where {places} went on."
            _set_aside(trial, Status.PRUNED, rank, last_kept=ranked[places - 1], stage=stage)


def _breed(step: Step, searched: list[Trial], share: float) -> None:
    """The worst, and those that failed, give way to changed copies of the best (Jaderberg et al., 2017)."""
    stage, step.stage = step.stage, step.stage + 1
    ranked = sorted((it for it in searched if it.state in _SCORED), key=lambda it: it.merit, reverse=True)
    sweep, count = step.sweep, max(1, int(share * len(ranked)))
    kept, random = ranked[: max(1, len(ranked) - count)], np.random.default_rng([sweep.seed, step.stage])
    for place, trial in enumerate(ranked[len(kept) :], len(kept) + 1):
        rank = f"It ranked {place} of {len(ranked)} in round {stage + 1}."
        _set_aside(trial, Status.REPLACED, rank, last_kept=kept[-1], stage=stage)
    # A copy with the settings of its parent, or of another copy of that parent, would repeat its training.
    taken: dict[int, set[deduplication.Key]] = defaultdict(set)
    halt = halt_of(step, step.stage)
    for _ in range((sweep.trials or 0) - len(kept)):
        parent = ranked[random.integers(count)]
        taken[parent.pk].add(deduplication.key_of(parent.draw))
        draw = deduplication.perturbed(sweep.space, parent.draw, taken[parent.pk], random)
        taken[parent.pk].add(deduplication.key_of(draw))
        trials.begin(step, spec_of(step, draw), halt, draw=draw, parent=parent, scores=parent.scores)
    for trial in kept:
        trials.go_on(trial, halt)


def _set_aside(trial: Trial, state: Status, reason: str, last_kept: Trial, stage: int) -> None:
    if trial.scores[stage] == last_kept.scores[stage]:
        reason += f" It tied with {last_kept}, which went on because it began earlier."
    Trial.objects.filter(pk=trial.pk).update(state=state, reason=reason)


def _confirm(step: Step, winner: Trial) -> Trial | None:
    """On seeds that played no part in choosing it. A population's winner repeats its ancestors' settings in turn."""
    if not step.sweep.confirm:
        # Later steps take its checkpoints, which a winner that was cut short may still be saving.
        is_saving = Run.objects.filter(experiment=winner.experiment_id or 0, state__in=ACTIVE_STATES).exists()
        return None if is_saving else winner
    last = step.trials.filter(confirms=True).last()
    if last and not step.sweep.pbt and last.draw != winner.draw:
        _retire_confirmation(step, last)
        last = None
    if last and last.state == Status.FINISHED:
        Experiment.objects.filter(pk=last.experiment_id or 0).update(archived=False)
        return last
    if last and last.state == Status.RUNNING:
        return None
    if last and last.state != Status.WAITING:
        raise BadInput.at("", f"The winner was not confirmed. {last.reason}")
    if last:
        step.stage += 1
    ancestor, halt = winners.ancestor_in(winner, step.stage - len(step.halts)), halt_of(step, step.stage)
    if last and last.draw == ancestor.draw:
        trials.go_on(last, halt)
        return None
    if last:
        Trial.objects.filter(pk=last.pk).update(state=Status.REPLACED)
    seeds = (
        last.experiment.document["seeds"]
        if last and last.experiment
        else trials.fresh_seeds(step.study, step.sweep.confirm)
    )
    document = spec_of(step, ancestor.draw) | {"seeds": seeds}
    trials.begin(step, document, halt, draw=ancestor.draw, parent=last, confirms=True)
    return None


def _retire_confirmation(step: Step, confirmation: Trial) -> None:
    """A retried trial has beaten the winner that it confirmed."""
    trials.stop([confirmation], "Another trial has become the winner.")
    Trial.objects.filter(pk=confirmation.pk).update(state=Status.REPLACED)
    name = f"{str(step)[:100]} · former winner"
    Experiment.objects.filter(pk=confirmation.experiment_id or 0).update(archived=True, name=name)


def _failure(step: Step, searched: list[Trial]) -> BadInput:
    lost = [trial for trial in searched if trial.state in SETBACKS and len(trial.scores) >= step.stage]
    verb = "failed" if all(trial.state == Status.FAILED for trial in lost) else "failed or were stopped"
    where = f" in {step.sweep.stage_name} {step.stage + 1}" if step.stage else ""
    sentences = [
        f"All {len(lost):,} trials{where} {verb}." if len(lost) > 1 else f"Its only trial{where} gave no score."
    ]
    undrawn = count_undrawn(step, searched)
    if undrawn:
        sentences.append(f"The other {undrawn:,} were not begun.")
    if lost:
        sentences.append(f"The first was {lost[0]}. {lost[0].reason}")
    return BadInput.at("", " ".join(sentences))
