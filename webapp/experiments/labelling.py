"""An experiment's tags, notes, and place in the archive. A change touches only what it names."""

import re
from collections.abc import Collection, Iterable, Sequence

from django.db import transaction

from triga.core.errors import BadInput, shorten
from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.common.conflicts import Conflict
from triga.webapp.experiments.models import Experiment, Tag
from triga.webapp.experiments.selectors import reload_experiment

MAX_TAGS, MAX_NOTES = 20, 10_000


def read_tags(text: str) -> list[str]:
    return [tag for tag in re.split(r"[\s,]+", text) if tag]


def tidy_notes(text: str) -> str:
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
    """Returns whether anything changed. What is None stays as it is.

    `previous_notes` are those that the writer began from. If somebody has changed them since, this raises Conflict.
    """
    access.require_role(user, experiment.project, Role.MEMBER)
    experiment, done = reload_experiment(experiment), []

    own = set(experiment.tag_names)
    wanted = _checked({*(own if tags is None else tags), *add_tags} - set(remove_tags))
    if wanted != own:
        experiment.tags.exclude(name__in=wanted).delete()
        Tag.objects.bulk_create(Tag(experiment=experiment, name=name) for name in wanted - own)
        done.append("changed the tags of")

    if notes is not None and tidy_notes(notes) != experiment.notes:
        notes = tidy_notes(notes)
        if len(notes) > MAX_NOTES or re.search("[\0\ud800-\udfff]", notes):
            raise BadInput.at("notes", f"Must be up to {MAX_NOTES:,} characters, with no NUL or broken one.")
        if previous_notes is not None and tidy_notes(previous_notes) != tidy_notes(experiment.notes):
            raise Conflict("The notes were changed elsewhere while you were editing them, so yours were not saved.")
        Experiment.objects.filter(pk=experiment.pk).update(notes=notes)
        done.append("changed the notes of")

    if archived is not None and archived != experiment.archived:
        Experiment.objects.filter(pk=experiment.pk).update(archived=archived)
        done.append("archived" if archived else "restored")

    for action in done:
        audit.record(user, f"{action} {experiment} (experiment {experiment.pk})", experiment.project)
    return bool(done)


@transaction.atomic
def change_all(experiments: Sequence[Experiment], user: User, action: str, tags: Sequence[str] = ()) -> int:
    """Returns how many changed. `action` is tag, untag, archive or restore. If one is refused, none changes."""
    if action in ("tag", "untag") and not tags:
        raise BadInput.at("tags", "Type a tag first.")
    changed = 0
    for experiment in experiments:
        if action == "tag":
            changed += change(experiment, user, add_tags=tags)
        elif action == "untag":
            changed += change(experiment, user, remove_tags=tags)
        else:
            changed += change(experiment, user, archived=action == "archive")
    return changed


def _checked(tags: set[str]) -> set[str]:
    if len(tags) > MAX_TAGS:
        raise BadInput.at("tags", f"An experiment can have up to {MAX_TAGS}.")
    for tag in tags:
        if not re.fullmatch(r"[\w.:/+-]{1,40}", tag):
            raise BadInput.at("tags", f"{shorten(tag)} must be 1 to 40 letters, digits or any of _ . : / + -")
    return tags
