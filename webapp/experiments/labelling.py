"""An experiment's tags, notes, and place in the archive."""

import re
from collections.abc import Iterable, Sequence

from django.db import transaction

from triga.webapp.accounts import access, audit
from triga.webapp.accounts.models import Role, User
from triga.webapp.experiments.models import Experiment, Tag
from triga.workers.problems import BadInput, shorten

MAX_TAGS, MAX_NOTES = 20, 10_000


def read_tags(text: str) -> list[str]:
    return [tag for tag in re.split(r"[\s,]+", text) if tag]


@transaction.atomic
def change(
    experiment: Experiment,
    user: User,
    tags: Iterable[str] | None = None,
    notes: str | None = None,
    archived: bool | None = None,
) -> None:
    """What is None stays as it is."""
    access.require_role(user, experiment.project, Role.MEMBER)
    done = []
    if tags is not None and (wanted := _checked(tags)) != set(experiment.tag_names):
        experiment.tags.exclude(name__in=wanted).delete()
        Tag.objects.bulk_create((Tag(experiment=experiment, name=name) for name in wanted), ignore_conflicts=True)
        done.append("changed the tags of")
    if notes is not None and (notes := notes.replace("\r\n", "\n").strip()) != experiment.notes:
        if len(notes) > MAX_NOTES or re.search("[\0\ud800-\udfff]", notes):
            raise BadInput.at("notes", f"Must be up to {MAX_NOTES:,} characters, with no NUL or broken one.")
        Experiment.objects.filter(pk=experiment.pk).update(notes=notes)
        done.append("changed the notes of")
    if archived is not None and archived != experiment.archived:
        Experiment.objects.filter(pk=experiment.pk).update(archived=archived)
        done.append("archived" if archived else "restored")
    for action in done:
        audit.record(user, f"{action} {experiment} (experiment {experiment.pk})", experiment.project)


@transaction.atomic
def change_all(experiments: Sequence[Experiment], user: User, action: str, tags: Sequence[str] = ()) -> None:
    """`action` is tag, untag, archive or restore. If one is refused, none changes."""
    if action in ("tag", "untag") and not tags:
        raise BadInput.at("tags", "Type a tag first.")
    for experiment in experiments:
        own = set(experiment.tag_names)
        if action in ("tag", "untag"):
            change(experiment, user, tags=own | set(tags) if action == "tag" else own - set(tags))
        else:
            change(experiment, user, archived=action == "archive")


def _checked(tags: Iterable[str]) -> set[str]:
    if len(distinct := set(tags)) > MAX_TAGS:
        raise BadInput.at("tags", f"An experiment can have up to {MAX_TAGS}.")
    for tag in distinct:
        if not re.fullmatch(r"[\w.:/+-]{1,40}", tag):
            raise BadInput.at("tags", f"{shorten(tag)} must be 1 to 40 letters, digits or any of _ . : / + -")
    return distinct
