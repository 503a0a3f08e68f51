"""Saves the form of an experiment's notes and tags.

The form carries the values that it was rendered with, so only what was edited in it is written.
"""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from triga.core.errors import BadInput, Problem
from triga.webapp.accounts.requests import request_user
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments import labelling
from triga.webapp.experiments.models import Experiment, Run


def save(request: HttpRequest, experiment: Experiment, subject: Run | Experiment) -> HttpResponse:
    """A field that is refused does not hold up the others, and comes back in the form as it was typed."""
    user, posted = request_user(request), request.POST
    typed: dict[str, str] = {}
    problems: list[Problem] = []

    notes, shown_notes = posted.get("notes", ""), posted.get("shown_notes", "")
    try:
        if labelling.normalise_notes(notes) != labelling.normalise_notes(shown_notes):
            labelling.change(experiment, user, notes=notes, previous_notes=shown_notes)
    except (BadInput, Conflict) as refusal:
        typed["notes"] = notes
        problems += refusal.problems

    tags = set(labelling.parse_tags(posted.get("tags", "")))
    shown_tags = set(labelling.parse_tags(posted.get("shown_tags", "")))
    try:
        labelling.change(experiment, user, add_tags=tags - shown_tags, remove_tags=shown_tags - tags)
    except (BadInput, Conflict) as refusal:
        typed |= {"tags": posted.get("tags", ""), "shown_tags": posted.get("shown_tags", "")}
        problems += refusal.problems

    stored = Experiment.objects.filter(pk=experiment.pk).first()
    is_archived, was_archived = "archived" in posted, "shown_archived" in posted
    if stored and is_archived != was_archived:
        try:
            labelling.change(stored, user, archived=is_archived)
            stored.archived = is_archived
        except Conflict as refusal:
            problems += refusal.problems
    if not problems:
        return redirect(subject)
    experiment, problems = stored or experiment, list(dict.fromkeys(problems))
    context = {"experiment": experiment, "subject": subject, "typed": typed, "may_change": True, "problems": problems}
    return render(request, "dashboard/notes_refused.html", context, status=422)
