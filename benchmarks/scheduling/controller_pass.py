"""Times the controller's whole scheduling pass, which reads the database, decides, and writes what changed."""

import contextlib
import gc
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import common
from tests import harness
from tests.webapp.scheduling import factories
from triga.cli.server import redis_server, services
from triga.core.protocol import ProbeAnswer
from triga.core.spec import parse_spec
from triga.webapp.common.installation import Installation
from triga.webapp.scheduling.placement.probed_workload import ProbedWorkload
from triga.webapp.scheduling.resources import MILLI, PoolHost

ROUNDS, PROJECTS, KINDS = 5, 4, 20


def run(hosts: list[PoolHost], waiting: int, limit: float) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        installation = Installation(Path(folder), redis_port=harness.free_port())
        stack.enter_context(services.django_for(installation))
        services.upgrade(installation)
        redis_process = stack.enter_context(subprocess.Popen(redis_server.command(installation)))
        stack.callback(redis_process.terminate)
        from django.utils import timezone

        from triga.webapp.controller.dispatch import dispatch
        from triga.webapp.experiments.models import Run
        from triga.webapp.pool.models import Host

        _fill_database(hosts, waiting)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(services.OBJECTS_BETWEEN_COLLECTIONS)  # The controller sets this too.
        seconds = []
        for _ in range(ROUNDS):
            Host.objects.update(last_seen=timezone.now())
            began = time.perf_counter()
            dispatch()
            seconds.append(time.perf_counter() - began)
        started = Run.objects.filter(state="starting").count()
    work = f"with the database, {KINDS} kinds of spec in {waiting:,} sizes, {started // ROUNDS} started a pass"
    return common.verdict(max(seconds) < limit, f"{work}: {common.spread(seconds, '.2f')} s; the limit is {limit:g}")


def _fill_database(hosts: list[PoolHost], waiting: int) -> None:
    from triga.webapp.accounts.models import Project
    from triga.webapp.experiments.models import Experiment, Run
    from triga.webapp.pool.models import Device, Host

    software = {"algorithms": ["dqn"], "environments": [f"Env{number}-v0" for number in range(70)]}
    host_rows = Host.objects.bulk_create(
        Host(key=host.id, name=host.name, token_digest=host.id, **software) for host in hosts
    )
    Device.objects.bulk_create(
        Device(
            host=host_row,
            key=device.name.rpartition("/")[2],
            kind=device.kind,
            cores=host.cores // MILLI,
            memory=max(device.memory, 16 * 10**9),
            drivers={"opencl": "", "torch": ""},
        )
        for host_row, host in zip(host_rows, hosts, strict=True)
        for device in (host.cpu, *host.accelerators)
    )
    projects = Project.objects.bulk_create(Project(name=f"p{number}") for number in range(PROJECTS))
    specs = [
        parse_spec({"env": env, "algorithm": "dqn", "steps": 1, "resources": {"gpu": 0.5} if kind % 2 else {}})
        for kind, env in enumerate(software["environments"][:KINDS])
    ]
    probed = ProbedWorkload.from_probe(specs[0], factories.workload().shapes, ProbeAnswer()).model_dump()
    experiments = Experiment.objects.bulk_create(
        Experiment(
            project=projects[index % PROJECTS],
            document=specs[index % KINDS].model_dump(),
            requirements_digest=index % KINDS,
            replay_bytes=index * 10**5,
            probed_workload=probed,
        )
        for index in range(waiting)
    )
    Run.objects.bulk_create(Run(experiment=experiment, seed=1, target_steps=1) for experiment in experiments)
