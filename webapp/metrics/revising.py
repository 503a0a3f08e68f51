"""Replaces a metric's last value, for a script that logs again at the same step. The caller holds a transaction."""

import json

from triga.core import metric_points
from triga.webapp.metrics import storage
from triga.webapp.metrics.models import Batch, Chunk


def replace_last(run: int, name: str, value: float, milliseconds: int) -> bool:
    """Returns False, and changes nothing, if the stored value was logged later: a request can arrive twice."""
    for batch in Batch.objects.filter(run=run).order_by("-pk").iterator(chunk_size=10):
        rows = json.loads(batch.data)
        for index in reversed(range(len(rows))):
            step, updates, logged, values = rows[index]
            if name not in values:
                continue
            if logged > milliseconds:
                return False
            del values[name]
            rows.insert(index + 1, [step, updates, milliseconds, {name: value}])
            batch.data = json.dumps([row for row in rows if row[-1]], separators=(",", ":"))
            batch.save(update_fields=["data"])
            return True
    chunk = Chunk.objects.filter(run=run, name=name).latest("first_step")
    points = metric_points.unpack(bytes(chunk.data))
    if points["milliseconds"][-1] > milliseconds:
        return False
    points["value"][-1], points["milliseconds"][-1] = value, milliseconds
    chunk.delete()
    storage._store_chunks(run, {name: points})
    return True
