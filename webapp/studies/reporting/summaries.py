"""What became of a study's trials and steps, in counts and sentences."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from django.db.models import Count

from triga.webapp.studies.models import Status, Step, Study, Trial
from triga.webapp.studies.sweeps import deduplication


def count_states(searched: Iterable[Trial]) -> dict[Status, int]:
    return _in_order(Counter(trial.state for trial in searched))


def count_states_by_study(studies: Iterable[Study]) -> dict[int, dict[Status, int]]:
    """Counts the trials of all the sweeps in each study, with one query."""
    searched = Trial.objects.filter(step__study__in=list(studies), step__kind="sweep", confirms=False).order_by()
    counts: dict[int, dict[str, int]] = defaultdict(dict)
    for study, state, count in searched.values_list("step__study", "state").annotate(Count("pk")):
        counts[study][state] = count
    return {study: _in_order(found) for study, found in counts.items()}


def losses_text(counts: Mapping[Status, int]) -> str:
    """Such as "2 of 4 trials failed.", or nothing if none did."""
    failed = counts.get(Status.FAILED, 0)
    return f"{failed:,} of {sum(counts.values()):,} trials failed." if failed else ""


def sweep_remarks(step: Step, searched: Sequence[Trial]) -> str:
    """The step's own reason, followed by what else sets the sweep apart from what its file asked for."""
    remarks = [step.reason]
    asked, combinations = step.document.get("trials") or 0, deduplication.count_combinations(step.sweep.space)
    if combinations == step.sweep.trials and asked > (combinations or 0):
        remarks.append(f"The file asks for {asked:,} trials, and the search has only {combinations:,} to try.")
    failed = [trial for trial in searched if trial.state == Status.FAILED]
    if failed and (step.state != Status.FAILED or step.winner_id):  # otherwise the step's reason says this
        remarks.append(f"{losses_text(count_states(searched))} The first was {failed[0]}. {failed[0].reason}")
    return " ".join(remark for remark in remarks if remark)


def final_steps(steps: Iterable[Step]) -> list[Step]:
    """For each environment, the last step that has a result. Other `env_kwargs` make another environment."""
    last: dict[tuple[str, str], Step] = {}
    for step in steps:
        if step.result and step.kind != "video":
            arguments = json.dumps([step.spec["env_kwargs"], step.spec["evaluation"]["env_kwargs"]], sort_keys=True)
            last[step.spec["env"], arguments] = step
    return list(last.values())


def _in_order(counts: Mapping[str, int]) -> dict[Status, int]:
    return {state: counts[state] for state in Status if counts.get(state)}
