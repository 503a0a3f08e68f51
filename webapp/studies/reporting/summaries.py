"""Summarises what became of a study's trials and steps, in counts and sentences."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from django.db.models import Count

from triga.core.spec import Spec
from triga.webapp.studies.models import Study, StudyState, StudyStep, Trial
from triga.webapp.studies.spec_paths import value_at
from triga.webapp.studies.sweeps import deduplication


def count_states(search_trials: Iterable[Trial]) -> dict[StudyState, int]:
    return _in_state_order(Counter(trial.state for trial in search_trials))


def count_states_by_study(studies: Iterable[Study]) -> dict[int, dict[StudyState, int]]:
    """Counts the trials of all the sweeps in each study, with one query."""
    search_trials = Trial.objects.filter(step__study__in=list(studies), step__kind="sweep", is_confirmation=False)
    by_study: dict[int, dict[str, int]] = defaultdict(dict)
    for study, state, count in search_trials.order_by().values_list("step__study", "state").annotate(Count("pk")):
        by_study[study][state] = count
    return {study: _in_state_order(counts) for study, counts in by_study.items()}


def describe_failures(counts: Mapping[StudyState, int]) -> str:
    """Returns a sentence such as "2 of 4 trials failed.", or "" if none did."""
    failed = counts.get(StudyState.FAILED, 0)
    return f"{failed:,} of {sum(counts.values()):,} trials failed." if failed else ""


def describe_sweep(step: StudyStep, search_trials: Sequence[Trial]) -> str:
    """Returns the step's reason, followed by how else the sweep differs from what its file asked for."""
    sentences = [step.shown_reason]
    asked = step.options_document.get("trials") or 0
    combinations = deduplication.count_combinations(step.sweep.space)
    if combinations == step.sweep.trials and asked > (combinations or 0):
        sentences.append(f"The file asks for {asked:,} trials, and the search has only {combinations:,} to try.")
    if "stop.reward_threshold" in step.sweep.space or value_at(step.spec, "stop.reward_threshold") is not None:
        sentences.append(
            "Trials stop at a return and are ranked by score, so compare the steps of those that got there."
        )
    if level := evaluated_level(step):
        sentences.append(f"Trials are scored on the curriculum's last level, {level}.")
    failed = [trial for trial in search_trials if trial.state == StudyState.FAILED]
    if failed and (step.state != StudyState.FAILED or step.winner_id):  # Otherwise the step's reason says this.
        sentences.append(describe_failures(count_states(search_trials)))
        sentences.append(f"The first was {failed[0]}. {failed[0].reason}")
    return " ".join(sentence for sentence in sentences if sentence)


def evaluated_level(step: StudyStep) -> str | None:
    return Spec.model_validate(step.spec).evaluated_level if step.spec.get("curriculum") else None


def final_steps(steps: Iterable[StudyStep]) -> list[StudyStep]:
    """Returns the last step with a result on each environment. Other `env_kwargs` or last level make another."""
    by_env: dict[tuple[str, str], StudyStep] = {}
    for step in steps:
        if step.result and step.kind != "video":
            last_level = (value_at(step.spec, "curriculum.values") or [])[-1:]
            task = [step.spec["env_kwargs"], step.spec["evaluation"]["env_kwargs"], last_level]
            arguments = json.dumps(task, sort_keys=True)
            by_env[step.spec["env"], arguments] = step
    return list(by_env.values())


def _in_state_order(counts: Mapping[str, int]) -> dict[StudyState, int]:
    return {state: counts[state] for state in StudyState if counts.get(state)}
