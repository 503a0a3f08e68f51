"""Advances a sweep through its stages: the search, each later rung or round, and the winner's confirmation.

A sweep's search trials are all of its trials except the confirmations.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np
from django.template.defaultfilters import pluralize
from django.utils import timezone

from triga.core.errors import BadInput
from triga.core.stop_settings import EVALUATION_RULES
from triga.core.units import parse_duration
from triga.webapp.experiments.models import Experiment, Run
from triga.webapp.experiments.states import ACTIVE_STATES, State
from triga.webapp.pool import selectors
from triga.webapp.studies import spec_paths, trials
from triga.webapp.studies.models import FAILED_OR_STOPPED, WAITING_OR_RUNNING, StudyState, StudyStep, Trial
from triga.webapp.studies.sweeps import deduplication, samplers, search_space, winners
from triga.webapp.studies.sweeps.deduplication import ParamsKey, params_key
from triga.webapp.studies.sweeps.samplers import TrialOutcome
from triga.webapp.studies.sweeps.search_space import Params

_MAX_NEW_TRIALS = 16  # in one pass, since a pass holds the database's write lock
_MAX_INITIAL_FAILURES = 10  # After this many and no success, the spec itself is the likely fault.
_SCORED = (StudyState.WAITING, StudyState.FINISHED)  # the states of a trial that has its score for the current stage


def advance(step: StudyStep, max_concurrent_runs: int) -> Trial | None:
    """Returns the sweep's result once it has one. Raises BadInput if the sweep has failed."""
    if step.winner is None:
        _revive_resumed_trials(step)
    while step.winner is None:
        search_trials = list(step.trials.filter(is_confirmation=False))
        has_running = any(trial.state == StudyState.RUNNING for trial in search_trials)
        scored = [trial for trial in search_trials if trial.state in _SCORED]
        unstarted = count_unstarted(step, search_trials)
        is_last_stage = step.stage + 1 == len(step.scoring_steps)
        if (has_running or unstarted or not is_last_stage) and _is_past_deadline(step, search_trials):
            _end_search_early(step, search_trials)
        elif unstarted and not _only_fails(step, search_trials):
            _start_more_trials(step, search_trials, max_concurrent_runs)
            return None
        elif has_running:
            return None
        elif not scored:
            raise BadInput.at("", _describe_failure(step, search_trials))
        elif is_last_stage:
            _choose_winner(step, scored)
        elif step.sweep.pbt:
            _exploit_and_explore(step, scored, step.sweep.pbt.replace)
        else:
            _promote_and_prune(step, search_trials)
    return _confirm_winner(step, step.winner)


def sampler_history(all_trials: Iterable[Trial]) -> list[TrialOutcome]:
    """Returns the outcomes of the trials that the sampler suggested, without PBT's copies and the confirmations."""
    return [
        TrialOutcome(trial.params, trial.scores[0] if trial.scores else None, trial.state == StudyState.FAILED)
        for trial in all_trials
        if trial.first_stage == 0 and not trial.is_confirmation
    ]


def count_unstarted(step: StudyStep, search_trials: list[Trial]) -> int:
    sampled = [trial for trial in search_trials if trial.first_stage == 0]
    unstarted = (step.sweep.trials or 0) - len(sampled)
    combinations = deduplication.count_combinations(step.sweep.space)
    if combinations is not None:  # Release 0.1.0 stored sweeps with more trials than combinations.
        unstarted = min(unstarted, combinations - len({params_key(trial.params) for trial in sampled}))
    return max(0, unstarted)


def ran_out_of_time(step: StudyStep, search_trials: list[Trial]) -> bool:
    """Whether `budget.time` ended the search."""
    is_incomplete = count_unstarted(step, search_trials) > 0 or any(trial.out_of_time for trial in search_trials)
    return step.winner_id is not None and is_incomplete


def halt_step(step: StudyStep, stage: int) -> int | None:
    """Returns the training step at which the stage's runs halt to be scored, or None if they train to their end."""
    last_step = step.stages[stage].last_step
    return last_step if step.kind == "sweep" and last_step < step.stages[-1].last_step else None


def trial_spec(step: StudyStep, params: Params) -> dict[str, Any]:
    """A search trial is evaluated only where it is scored, unless it sets `evaluation.every` or stops by them."""
    document = search_space.apply_params(step.sweep.space, params, step.spec)
    stop = document.get("stop") or {}
    stops_by_evaluations = any(stop.get(rule) is not None for rule in EVALUATION_RULES)
    if step.winner or step.spec["evaluation"]["every"] or stops_by_evaluations:
        return document
    return spec_paths.with_settings(document, {"evaluation.every": 0})


def _revive_resumed_trials(step: StudyStep) -> None:
    """A failed or stopped trial counts again once a user resumes one of its runs, unless its stage is over."""
    resumed = (State.QUEUED, State.STARTING, State.RUNNING)
    failed = step.trials.filter(is_confirmation=False, state__in=FAILED_OR_STOPPED)
    for trial in failed.filter(experiment__runs__state__in=resumed):
        if len(trial.scores) >= step.stage:
            Trial.objects.filter(pk=trial.pk).update(state=StudyState.RUNNING, reason="")


def _is_past_deadline(step: StudyStep, search_trials: list[Trial]) -> bool:
    """The time budget waits for a first score, since there would be no winner without one."""
    if not (step.sweep.budget.time and step.started and _possible_winners(search_trials)):
        return False
    return timezone.now() > step.started + timedelta(seconds=parse_duration(step.sweep.budget.time))


def _possible_winners(search_trials: list[Trial]) -> list[Trial]:
    """Returns the trials that have a score of their own. A copy in a population starts with only its parent's."""
    alive = (trial for trial in search_trials if trial.state not in (StudyState.FAILED, StudyState.REPLACED))
    return [trial for trial in alive if len(trial.scores) > trial.first_stage and trial.experiment_id]


def _only_fails(step: StudyStep, search_trials: list[Trial]) -> bool:
    """A grid is tried whole: its first trials share some settings, so their failure says little about the rest."""
    if step.sweep.method == "grid" or any(trial.scores for trial in search_trials):
        return False
    return sum(trial.state in FAILED_OR_STOPPED for trial in search_trials) >= _MAX_INITIAL_FAILURES


def _start_more_trials(step: StudyStep, search_trials: list[Trial], max_concurrent_runs: int) -> None:
    """Trials are sampled only when they can run, so that the sampler knows as many scores as possible."""
    sweep = step.sweep
    active_runs = Run.objects.filter(experiment__trial__step=step, state__in=ACTIVE_STATES)
    experiment_of_run = list(active_runs.values_list("experiment", flat=True))
    fitting = math.ceil((max_concurrent_runs - len(experiment_of_run)) / (sweep.seeds or 1))
    count = min(_MAX_NEW_TRIALS, count_unstarted(step, search_trials), fitting)
    if sweep.parallel:
        count = min(count, sweep.parallel - len(set(experiment_of_run)))
    if count > 0:
        hosts = selectors.read_hosts()
        for params in samplers.suggest(sweep, sampler_history(search_trials), count):
            trials.create(step, trial_spec(step, params), halt_step(step, step.stage), hosts, params=params)


def _end_search_early(step: StudyStep, search_trials: list[Trial]) -> None:
    reason = "The sweep's time was up."
    unfinished = [trial for trial in search_trials if trial.state in WAITING_OR_RUNNING]
    for trial in unfinished:
        trial.out_of_time = True
    trials.stop(unfinished, reason)
    winner = _choose_winner(step, _possible_winners(search_trials))
    begun = f"It had begun {len(search_trials):,} trial{pluralize(len(search_trials))}."
    scored_at = step.scoring_steps[len(winner.scores) - 1]
    step.reason = f"{reason} {begun} The winner is the best so far, by its score at step {scored_at:,}."


def _choose_winner(step: StudyStep, candidates: list[Trial]) -> Trial:
    step.winner = winner = max(candidates, key=lambda trial: trial.ranking_key)
    step.stage = min(len(step.scoring_steps), len(step.stages) - 1)
    return winner


def _promote_and_prune(step: StudyStep, search_trials: list[Trial]) -> None:
    """Successive halving: the best at this rung go on to the next, and the rest are pruned.

    After a retry, some trials have passed this rung already. They compete by the score that they had here.
    """
    rung = step.stage
    step.stage += 1
    ranked = [trial for trial in search_trials if len(trial.scores) > rung]
    ranked.sort(key=lambda trial: (-trial.scores[rung], trial.number))
    promoted = min(len(ranked), step.sweep.count_trials_at(step.stage))
    for rank, trial in enumerate(ranked, 1):
        if trial.state not in _SCORED or len(trial.scores) > rung + 1:
            continue
        if rank <= promoted:
            trials.resume(trial, halt_step(step, step.stage))
        else:
            reason = f"It ranked {rank} of {len(ranked)} at rung {rung + 1}, where {promoted} went on."
            _eliminate(trial, StudyState.PRUNED, reason, last_kept=ranked[promoted - 1], stage=rung)


def _exploit_and_explore(step: StudyStep, scored: list[Trial], replaced_share: float) -> None:
    """Population-based training: perturbed copies of the best replace the worst and the failed (Jaderberg, 2017)."""
    sweep, last_round = step.sweep, step.stage
    step.stage += 1
    ranked = sorted(scored, key=lambda trial: trial.ranking_key, reverse=True)
    truncation = max(1, int(replaced_share * len(ranked)))
    kept = ranked[: max(1, len(ranked) - truncation)]
    for rank, trial in enumerate(ranked[len(kept) :], len(kept) + 1):
        reason = f"It ranked {rank} of {len(ranked)} in round {last_round + 1}."
        _eliminate(trial, StudyState.REPLACED, reason, last_kept=kept[-1], stage=last_round)
    # A copy with the settings of its parent, or of another copy of that parent, would repeat its training.
    tried: dict[int, set[ParamsKey]] = defaultdict(set)  # by parent
    rng = np.random.default_rng([sweep.seed, step.stage])
    halt_at = halt_step(step, step.stage)
    for _ in range((sweep.trials or 0) - len(kept)):
        parent = ranked[rng.integers(truncation)]
        tried[parent.pk].add(params_key(parent.params))
        params = deduplication.untried_perturbation(sweep.space, parent.params, tried[parent.pk], rng)
        tried[parent.pk].add(params_key(params))
        trials.create(step, trial_spec(step, params), halt_at, params=params, parent=parent, scores=parent.scores)
    for trial in kept:
        trials.resume(trial, halt_at)


def _eliminate(trial: Trial, state: StudyState, reason: str, last_kept: Trial, stage: int) -> None:
    if trial.scores[stage] == last_kept.scores[stage]:
        reason += f" It tied with {last_kept}, which went on because it began earlier."
    Trial.objects.filter(pk=trial.pk).update(state=state, reason=reason)
    trials.explain_halted_runs(trial, f"Its trial was {state}. {reason}")


def _confirm_winner(step: StudyStep, winner: Trial) -> Trial | None:
    """Reruns the winner on seeds that played no part in choosing it, and returns the sweep's result once it has one."""
    if not step.sweep.confirm:
        # Later steps take the winner's checkpoints, which it may still be saving if it was stopped early.
        is_saving = Run.objects.filter(experiment=winner.experiment_id or 0, state__in=ACTIVE_STATES).exists()
        return None if is_saving else winner
    confirmation = step.trials.filter(is_confirmation=True).last()
    if confirmation and not step.sweep.pbt and confirmation.params != winner.params:
        _retire_confirmation(step, confirmation)
        confirmation = None
    if confirmation is None:
        _start_confirmation_stage(step, winner, None)
    elif confirmation.state == StudyState.FINISHED:
        Experiment.objects.filter(pk=confirmation.experiment_id or 0).update(archived=False)
        return confirmation
    elif confirmation.state == StudyState.WAITING:
        step.stage += 1
        _start_confirmation_stage(step, winner, confirmation)
    elif confirmation.state != StudyState.RUNNING:
        raise BadInput.at("", f"The winner was not confirmed. {confirmation.reason}")
    return None


def _start_confirmation_stage(step: StudyStep, winner: Trial, previous: Trial | None) -> None:
    """A population's winner is confirmed round by round, with the settings of its ancestor in each round."""
    params = winners.ancestor_in_round(winner, step.stage - len(step.scoring_steps)).params
    halt_at = halt_step(step, step.stage)
    if previous and previous.params == params:
        trials.resume(previous, halt_at)
        return
    if previous:
        Trial.objects.filter(pk=previous.pk).update(state=StudyState.REPLACED)
    if previous and previous.experiment:
        seeds = previous.experiment.document["seeds"]
    else:
        seeds = trials.fresh_seeds(step.study, step.sweep.confirm)
    document = trial_spec(step, params) | {"seeds": seeds}
    trials.create(step, document, halt_at, params=params, parent=previous, is_confirmation=True)


def _retire_confirmation(step: StudyStep, confirmation: Trial) -> None:
    """Archives the confirmation of a winner that a retried trial has beaten."""
    trials.stop([confirmation], "Another trial has become the winner.")
    Trial.objects.filter(pk=confirmation.pk).update(state=StudyState.REPLACED)
    name = f"{str(step)[:100]} · former winner"
    Experiment.objects.filter(pk=confirmation.experiment_id or 0).update(archived=True, name=name)


def _describe_failure(step: StudyStep, search_trials: list[Trial]) -> str:
    failed = [trial for trial in search_trials if trial.state in FAILED_OR_STOPPED and len(trial.scores) >= step.stage]
    verb = "failed" if all(trial.state == StudyState.FAILED for trial in failed) else "failed or were stopped"
    where = f" in {step.sweep.stage_name} {step.stage + 1}" if step.stage else ""
    text = f"All {len(failed):,} trials{where} {verb}." if len(failed) > 1 else f"Its only trial{where} gave no score."
    if unstarted := count_unstarted(step, search_trials):
        text += f" The other {unstarted:,} were not begun."
    if failed:
        text += f" The first was {failed[0]}. {failed[0].reason}"
    return text
