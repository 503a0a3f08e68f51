"""Changes an experiment's tags and notes, and archives it. A change touches only what it names."""

import re
from collections.abc import Collection, Iterable, Sequence

from django.db import transaction

from triga.core.errors import BadInput, shorten
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Tag
from triga.webapp.experiments.selectors import reload_experiment

MAX_TAGS = 20
MAX_NOTES = 10_000


def parse_tags(text: str) -> list[str]:
    return [tag for tag in re.split(r"[\s,]+", text) if tag]


def normalise_notes(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


@transaction.atomic
def change(
    experiment: Experiment,
    user: User,
    tags: Iterable[str] | None = None,
    notes: str | None = None,
    archived: bool | None = None,
    add_tags: Collection[str] = (),
    remove_tags: Collection[str] = (),
    previous_notes: str | None = None,
) -> bool:
    """Returns whether anything changed. An argument that is None changes nothing.

    `previous_notes` are the notes that the writer began from. If somebody has changed them since, this raises Conflict.
    """
    access.require_role(user, experiment.project, Role.MEMBER)
    experiment = reload_experiment(experiment)
    actions = []

    old_tags = set(experiment.tag_names)
    new_tags = {*(old_tags if tags is None else tags), *add_tags} - set(remove_tags)
    _require_valid_tags(new_tags)
    if new_tags != old_tags:
        experiment.tags.exclude(name__in=new_tags).delete()
        Tag.objects.bulk_create(Tag(experiment=experiment, name=name) for name in new_tags - old_tags)
        actions.append("changed the tags of")

    if notes is not None and normalise_notes(notes) != experiment.notes:
        notes = normalise_notes(notes)
        if len(notes) > MAX_NOTES or re.search("[\0\ud800-\udfff]", notes):
            raise BadInput.at("notes", f"Must be up to {MAX_NOTES:,} characters, with no NUL or invalid character.")
        if previous_notes is not None and normalise_notes(previous_notes) != normalise_notes(experiment.notes):
            raise Conflict("The notes were changed elsewhere while you were editing them, so yours were not saved.")
        Experiment.objects.filter(pk=experiment.pk).update(notes=notes)
        actions.append("changed the notes of")

    if archived is not None and archived != experiment.archived:
        Experiment.objects.filter(pk=experiment.pk).update(archived=archived)
        actions.append("archived" if archived else "restored")

    for action in actions:
        audit.record(user, f"{action} {experiment} (experiment {experiment.pk})", experiment.project)
    return bool(actions)


@transaction.atomic
def change_all(experiments: Sequence[Experiment], user: User, action: str, tags: Sequence[str] = ()) -> int:
    """Returns how many changed. `action` is tag, untag, archive or restore. If one is refused, none changes."""
    if action in ("tag", "untag") and not tags:
        raise BadInput.at("tags", "Type a tag first.")
    if action == "tag":
        return sum(change(experiment, user, add_tags=tags) for experiment in experiments)
    if action == "untag":
        return sum(change(experiment, user, remove_tags=tags) for experiment in experiments)
    return sum(change(experiment, user, archived=action == "archive") for experiment in experiments)


def _require_valid_tags(tags: set[str]) -> None:
    if len(tags) > MAX_TAGS:
        raise BadInput.at("tags", f"An experiment can have up to {MAX_TAGS}.")
    for tag in tags:
        if not re.fullmatch(r"[\w.:/+-]{1,40}", tag):
            raise BadInput.at("tags", f"{shorten(tag)} must be 1 to 40 letters, digits or any of _ . : / + -")
