"""Queries a value inside a JSON column. On PostgreSQL the column is text, so `column__key` does not work."""

from typing import Any

from django.db.models import JSONField, TextField, Value
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Cast, Replace


def json_value(column: str, *path: str) -> KeyTransform:
    # jsonb refuses a NUL character.
    without_nul = Replace(column, Value(r"\u0000"), Value(r"\ufffd"), output_field=TextField())
    value: Any = Cast(without_nul, JSONField())
    for key in path:
        value = KeyTransform(key, value)
    return value  # type: ignore[no-any-return]
