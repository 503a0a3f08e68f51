"""Finding runs: words, and conditions such as `gamma>0.9 state=failed tag=paper`, and an order."""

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
_TEXTS = {"name": "experiment__name", "state": "state", "device": "device_name", "backend": "backend"}
_TEXTS |= {"project": "experiment__project__name", "owner": "experiment__owner__username"}
_NUMBERS = {"seed": "seed", "step": "step", "final": "eval_mean", "return": "last_return", "seconds": "train_seconds"}
_NUMBERS |= {"experiment": "experiment_id", "priority": "priority", "steps": "steps_wanted"}
COLUMNS = _TEXTS | _NUMBERS
_LOOKUPS = {"=": "exact", "!=": "exact", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_CONDITION = re.compile(r"([A-Za-z_][\w.]*)(!=|<=|>=|=|<|>)(.+)", re.DOTALL)
_WORDS_IN = ("experiment__name", "experiment__notes", "env_named", "algorithm_named")


def find(runs: QuerySet[Run], query: str = "", order: str = "") -> QuerySet[Run]:
    """`order` is a key, after a minus for the largest first. Archived runs are left out, unless a condition asks."""
    terms = _terms(query)
    if not any(term.lower().startswith("archived") and _CONDITION.fullmatch(term) for term in terms):
        runs = runs.filter(experiment__archived=False)
    runs = runs.alias(env_named=_setting("env", "q"), algorithm_named=_setting("algorithm", "q"))
    for number, term in enumerate(terms):
        found = _CONDITION.fullmatch(term)
        runs = _meeting(runs, f"term{number}", *found.groups()) if found else runs.filter(_mentions(term))
    if not order:
        return runs.order_by("-experiment_id", "pk")
    key = order.removeprefix("-")
    value: Any = F(COLUMNS[key]) if key in COLUMNS else _setting(key, "sort")
    return runs.order_by((value.desc if order[0] == "-" else value.asc)(nulls_last=True), "-experiment_id", "pk")


def path_of(key: str) -> list[str]:
    """In a spec. A hyperparameter needs no prefix."""
    parts = key.split(".")
    return parts if parts[0] in Spec.model_fields else ["hyperparameters", *parts]


def _terms(query: str) -> list[str]:
    if len(query) > 1000 or "\0" in query:
        raise BadInput.at("q", "A search is up to 1,000 characters, with no NUL.")
    reader = shlex.shlex(re.sub(r"\s*(!=|<=|>=|=|<|>)\s*", r"\1", query), posix=True)
    reader.whitespace_split, reader.quotes, reader.commenters, reader.escape = True, '"', "", ""
    try:
        terms = list(reader)
    except ValueError:
        raise BadInput.at("q", "A quotation mark is not closed.") from None
    if len(terms) > MAX_TERMS:
        raise BadInput.at("q", f"A search has up to {MAX_TERMS} terms.")
    return terms


def _mentions(word: str) -> Q:
    anywhere = Q(_tagged(name__icontains=word))
    for field in _WORDS_IN:
        anywhere |= Q(**{f"{field}__icontains": word})
    return anywhere


def _tagged(**test: str) -> Exists:
    return Exists(Tag.objects.filter(experiment=OuterRef("experiment"), **test))


def _meeting(runs: QuerySet[Run], alias: str, key: str, operator: str, text: str) -> QuerySet[Run]:
    lookup = _LOOKUPS[operator]
    if key in (*_TEXTS, "tag", "archived") and lookup != "exact":
        raise BadInput.at("q", f"{key} takes = or !=.")
    if key == "archived":
        if (wanted := text.lower()) not in ("true", "false", "any"):
            raise BadInput.at("q", f"archived must be true, false or any. It is {shorten(text)}.")
        test = Q() if wanted == "any" else Q(experiment__archived=wanted == "true")
    elif key == "tag":
        test = Q(_tagged(name__iexact=text))
    elif (key, text.lower()) == ("state", "stalled"):
        test = Q(stalled_since__isnull=False)
    elif key in _TEXTS:
        test = Q(**{f"{_TEXTS[key]}__iexact": text})
    else:
        value = read_yaml(text, "q")
        is_number = type(value) in (int, float) and abs(value) < 2**63
        if not is_number and (key in _NUMBERS or lookup != "exact" or type(value) is int):
            raise BadInput.at("q", f"{key}{operator} needs a number. It is {shorten(text)}.")
        runs = runs.alias(**{alias: F(_NUMBERS[key]) if key in _NUMBERS else _setting(key, "q")})
        test = Q(**{f"{alias}__{'iexact' if isinstance(value, str) else lookup}": value})
        test &= Q(**{f"{alias}__isnull": False})  # so that != finds those that lack it
        if lookup != "exact" and key not in _NUMBERS:  # text, such as lin_1e-3, would sort before or after every number
            test &= Q(**{f"{alias}__gt": -1e300, f"{alias}__lt": 1e300})
    return runs.exclude(test) if operator == "!=" else runs.filter(test)


def _setting(key: str, field: str) -> Expression:
    if not re.fullmatch(r"[A-Za-z_]\w{0,60}(\.\w{1,60}){0,4}", key, re.ASCII):
        raise BadInput.at(field, f"Must be a setting, or one of {', '.join(COLUMNS)}. It is {shorten(key)}.")
    return json_columns.json_value("experiment__document", *path_of(key))
