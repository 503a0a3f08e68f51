"""The /healthz route, which reports whether the database and Redis answer."""

import redis
from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, connection
from django.http import HttpRequest, JsonResponse

from triga.webapp.common import broker


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    parts = {"database": True, "redis": True}
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        parts["database"] = False
    try:
        broker.client().ping()
    except redis.RedisError:
        parts["redis"] = False
    return JsonResponse(parts, status=200 if all(parts.values()) else 503)
