"""Paginates the API's lists."""

from ninja import Field, Schema
from ninja.pagination import LimitOffsetPagination

_MAX_ROWS = 10**12  # a database takes no number of more than 63 bits


class BoundedPagination(LimitOffsetPagination):
    class Input(Schema):
        limit: int = Field(100, ge=1, le=_MAX_ROWS)
        offset: int = Field(0, ge=0, le=_MAX_ROWS)
