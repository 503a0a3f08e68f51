"""Finds and sorts runs by words, and by conditions such as `gamma>0.9 state=failed tag=paper`."""

import re
import shlex
from typing import Any

from django.db.models import Exists, Expression, F, OuterRef, Q, QuerySet

from triga.core.documents import read_yaml
from triga.core.errors import BadInput, shorten
from triga.core.spec import Spec
from triga.webapp.common import json_columns
from triga.webapp.experiments.models import Run, Tag

MAX_TERMS = 20
_TEXT_COLUMNS = {
    "name": "experiment__name",
    "state": "state",
    "device": "execution__device_name",
    "backend": "execution__backend",
    "project": "experiment__project__name",
    "owner": "experiment__owner__username",
}
_NUMBER_COLUMNS = {
    "seed": "seed",
    "step": "step",
    "final": "eval_mean",
    "return": "summary__last_return",
    "seconds": "train_seconds",
    "experiment": "experiment_id",
    "priority": "priority",
    "steps": "target_steps",
}
COLUMNS = _TEXT_COLUMNS | _NUMBER_COLUMNS
_LOOKUPS = {"=": "exact", "!=": "exact", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_CONDITION = re.compile(r"([A-Za-z_][\w.]*)(!=|<=|>=|=|<|>)(.+)", re.DOTALL)
_WORD_COLUMNS = ("experiment__name", "experiment__notes", "spec_env", "spec_algorithm")


def find(runs: QuerySet[Run], query: str = "", order: str = "") -> QuerySet[Run]:
    """`order` is a key, with a minus for descending order. Archived runs are left out unless a condition names them."""
    terms = _split_terms(query)
    if not any(term.lower().startswith("archived") and _CONDITION.fullmatch(term) for term in terms):
        runs = runs.filter(experiment__archived=False)
    runs = runs.alias(spec_env=_spec_value("env", "q"), spec_algorithm=_spec_value("algorithm", "q"))
    for index, term in enumerate(terms):
        if condition := _CONDITION.fullmatch(term):
            runs = _apply_condition(runs, f"term{index}", *condition.groups())
        else:
            runs = runs.filter(_mentions(term))
    if not order:
        return runs.order_by("-experiment_id", "pk")
    key = order.removeprefix("-")
    value: Any = F(COLUMNS[key]) if key in COLUMNS else _spec_value(key, "sort")
    ordering = value.desc(nulls_last=True) if order.startswith("-") else value.asc(nulls_last=True)
    return runs.order_by(ordering, "-experiment_id", "pk")


def spec_path(key: str) -> list[str]:
    """Returns the path of a setting in a spec. A hyperparameter needs no prefix."""
    parts = key.split(".")
    return parts if parts[0] in Spec.model_fields else ["hyperparameters", *parts]


def _split_terms(query: str) -> list[str]:
    if len(query) > 1000 or "\0" in query:
        raise BadInput.at("q", "A search is up to 1,000 characters, with no NUL.")
    lexer = shlex.shlex(re.sub(r"\s*(!=|<=|>=|=|<|>)\s*", r"\1", query), posix=True)
    lexer.whitespace_split = True
    lexer.quotes = '"'
    lexer.commenters = lexer.escape = ""
    try:
        terms = list(lexer)
    except ValueError:
        raise BadInput.at("q", "A quotation mark is not closed.") from None
    if len(terms) > MAX_TERMS:
        raise BadInput.at("q", f"A search has up to {MAX_TERMS} terms.")
    return terms


def _mentions(word: str) -> Q:
    anywhere = Q(_has_tag(name__icontains=word))
    for column in _WORD_COLUMNS:
        anywhere |= Q(**{f"{column}__icontains": word})
    return anywhere


def _has_tag(**lookups: str) -> Exists:
    return Exists(Tag.objects.filter(experiment=OuterRef("experiment"), **lookups))


def _apply_condition(runs: QuerySet[Run], alias: str, key: str, operator: str, text: str) -> QuerySet[Run]:
    lookup = _LOOKUPS[operator]
    if key in (*_TEXT_COLUMNS, "tag", "archived") and lookup != "exact":
        raise BadInput.at("q", f"{key} takes = or !=.")
    if key == "archived":
        wanted = text.lower()
        if wanted not in ("true", "false", "any"):
            raise BadInput.at("q", f"archived must be true, false or any. It is {shorten(text)}.")
        condition = Q() if wanted == "any" else Q(experiment__archived=wanted == "true")
    elif key == "tag":
        condition = Q(_has_tag(name__iexact=text))
    elif key == "state" and text.lower() == "stalled":
        condition = Q(stalled_since__isnull=False)
    elif key in _TEXT_COLUMNS:
        condition = Q(**{f"{_TEXT_COLUMNS[key]}__iexact": text})
    else:
        value = read_yaml(text, "q")
        is_column = key in _NUMBER_COLUMNS
        is_number = type(value) in (int, float) and abs(value) < 2**63
        if not is_number and (is_column or lookup != "exact" or type(value) is int):
            raise BadInput.at("q", f"{key}{operator} needs a number. It is {shorten(text)}.")
        runs = runs.alias(**{alias: F(_NUMBER_COLUMNS[key]) if is_column else _spec_value(key, "q")})
        condition = Q(**{f"{alias}__{'iexact' if isinstance(value, str) else lookup}": value})
        condition &= Q(**{f"{alias}__isnull": False})  # This makes != find the runs that lack the setting.
        if lookup != "exact" and not is_column:
            # Text, such as lin_1e-3, would sort before or after every number.
            condition &= Q(**{f"{alias}__gt": -1e300, f"{alias}__lt": 1e300})
    return runs.exclude(condition) if operator == "!=" else runs.filter(condition)


def _spec_value(key: str, error_field: str) -> Expression:
    if not re.fullmatch(r"[A-Za-z_]\w{0,60}(\.\w{1,60}){0,4}", key, re.ASCII):
        raise BadInput.at(error_field, f"Must be a setting, or one of {', '.join(COLUMNS)}. It is {shorten(key)}.")
    return json_columns.json_value("experiment__document", *spec_path(key))
