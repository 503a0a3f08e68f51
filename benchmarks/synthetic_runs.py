"""Fills the database that TRIGA_DATA_DIR names with made-up runs, and prints where they are."""

import json
import os
from typing import Any

import django
import numpy as np

os.environ["DJANGO_SETTINGS_MODULE"] = "triga.webapp.settings"
django.setup()

from django.db import connection, transaction  # noqa: E402

from triga.core import metric_points  # noqa: E402
from triga.core.spec import parse_spec  # noqa: E402
from triga.webapp.accounts import services as accounts  # noqa: E402
from triga.webapp.accounts.models import Project  # noqa: E402
from triga.webapp.experiments.models import Experiment, Run, RunSummary  # noqa: E402
from triga.webapp.metrics import storage  # noqa: E402

LEADS = ["rollout/ep_rew_mean", "eval/mean_reward"]
METRICS = [*LEADS, *(f"train/loss_{number}" for number in range(13))]
random = np.random.default_rng(0)


def curve(count: int, every: int = 1) -> metric_points.PointArray:
    """Every bit of a value is noise, and the times are uneven, which is the worst that packing meets."""
    points = np.zeros(count, metric_points.POINT_DTYPE)
    points["step"] = every * np.arange(1, count + 1)
    points["updates"] = points["step"] // 4
    points["milliseconds"] = 17 * 10**11 + random.integers(1, 40, count).cumsum()
    points["value"] = random.normal(400, 40) * np.sqrt(np.linspace(0, 1, count)) + random.normal(0, 10, count)
    return points


def experiment(name: str, seeds: int, steps: int) -> list[Run]:
    settings = {"learning_rate": float(10 ** random.uniform(-5, -2))}
    document = {"env": "CartPole-v1", "algorithm": "ppo", "steps": steps, "hyperparameters": settings}
    spec = parse_spec({**document, "name": name, "seeds": list(range(1, seeds + 1))})
    made = Experiment.objects.create(
        project=Project.objects.get(), owner=accounts.first_admin(), name=name, document=spec.model_dump()
    )
    facts = {"experiment": made, "state": "finished", "step": steps, "target_steps": steps}
    line = [[steps * at // 50, at] for at in range(1, 51)]
    return Run.objects.bulk_create(
        Run(seed=seed, eval_mean=random.normal(400, 40), summary=RunSummary(sparkline=line), **facts)
        for seed in spec.seeds
    )


def stored_bytes() -> int:
    with connection.cursor() as cursor:
        return int(
            cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        )


@transaction.atomic
def fill() -> dict[str, Any]:
    storage.CHUNK_POINTS //= 2  # an import's chunks are twice as long as a live run's
    found: dict[str, Any] = {}
    for count in (10**6, 10**7):
        (run,), before = experiment(f"{count:,} points", 1, count), stored_bytes()
        storage.store_series(run.pk, {LEADS[0]: curve(count)})
        found[str(count)] = {"run": run.pk, "bytes": (stored_bytes() - before) / count}
    for seeds in (10, 1):
        groups = [experiment(f"variant {number}", seeds, 10**6) for number in range(100 // seeds)]
        for run in (run for runs in groups for run in runs):
            storage.store_series(run.pk, {name: curve(1000, 1000) for name in METRICS})
        found[f"seeds {seeds}"] = [runs[0].experiment_id for runs in groups]
    while (missing := 10_000 - Run.objects.count()) > 0:
        experiment(f"filler {missing}", min(5, missing), 10**6)
    return found


print(json.dumps(fill()))
