"""Fills the database that TRIGA_DATA_DIR names with synthetic runs, and prints their ids as JSON."""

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

RETURN = "rollout/ep_rew_mean"
METRICS = [RETURN, "eval/mean_reward", *(f"train/loss_{number}" for number in range(13))]
LONG_CURVE_POINTS = (10**6, 10**7)
COMPARED_RUNS = 100
TOTAL_RUNS = 10_000
random = np.random.default_rng(0)


def make_curve(count: int, every: int = 1) -> metric_points.PointArray:
    """Every bit of a value is noise, and the times are uneven, which is the worst case for packing."""
    points = np.zeros(count, metric_points.POINT_DTYPE)
    points["step"] = every * np.arange(1, count + 1)
    points["updates"] = points["step"] // 4
    points["milliseconds"] = 17 * 10**11 + random.integers(1, 40, count).cumsum()
    points["value"] = random.normal(400, 40) * np.sqrt(np.linspace(0, 1, count)) + random.normal(0, 10, count)
    return points


def create_experiment(name: str, seeds: int, steps: int) -> list[Run]:
    settings = {"learning_rate": float(10 ** random.uniform(-5, -2))}
    document = {"env": "CartPole-v1", "algorithm": "ppo", "steps": steps, "hyperparameters": settings}
    spec = parse_spec({**document, "name": name, "seeds": list(range(1, seeds + 1))})
    experiment = Experiment.objects.create(
        project=Project.objects.get(), owner=accounts.first_admin(), name=name, document=spec.model_dump()
    )
    fields = {"experiment": experiment, "state": "finished", "step": steps, "target_steps": steps}
    sparkline = [[steps * index // 50, index] for index in range(1, 51)]
    return Run.objects.bulk_create(
        Run(seed=seed, eval_mean=random.normal(400, 40), summary=RunSummary(sparkline=sparkline), **fields)
        for seed in spec.seeds
    )


def stored_bytes() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        return int(cursor.fetchone()[0])


@transaction.atomic
def fill() -> dict[str, Any]:
    storage.CHUNK_POINTS //= 2  # An import's chunks are twice as long as a live run's, which these stand for.
    long_curves = []
    for count in LONG_CURVE_POINTS:
        (run,) = create_experiment(f"{count:,} points", 1, count)
        bytes_before = stored_bytes()
        storage.store_series(run.pk, {RETURN: make_curve(count)})
        long_curves.append({"run": run.pk, "bytes_per_point": (stored_bytes() - bytes_before) / count})

    experiments_by_seeds = {}
    for seeds in (10, 1):
        groups = [create_experiment(f"variant {number}", seeds, 10**6) for number in range(COMPARED_RUNS // seeds)]
        for runs in groups:
            for run in runs:
                storage.store_series(run.pk, {name: make_curve(1000, 1000) for name in METRICS})
        experiments_by_seeds[seeds] = [runs[0].experiment_id for runs in groups]

    for missing in range(TOTAL_RUNS - Run.objects.count(), 0, -5):
        create_experiment(f"filler {missing}", min(5, missing), 10**6)
    return {"long_curves": long_curves, "experiments_by_seeds": experiments_by_seeds}


if __name__ == "__main__":
    print(json.dumps(fill()))
