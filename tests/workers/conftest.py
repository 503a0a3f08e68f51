import itertools
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium
import pytest

from tests import environments
from tests.kernels.conftest import _compile_here  # noqa: F401
from tests.workers.training.threaded_roles import ThreadedRoles
from triga.core import checkpoints
from triga.core.protocol import Ended, Job, Log, Points, Started
from triga.workers.plugins.algorithms import parse_local_spec
from triga.workers.training.jobs import run_job
from triga.workers.training.progress import StopRequest

_numbers = itertools.count()


@dataclass
class Outcome:
    """What a run emitted and saved."""

    folder: Path
    events: list = field(default_factory=list)
    ended: Ended | None = None
    role_endings: dict = field(default_factory=dict)

    def curve(self, name):
        return {
            event.step: event.values[name]
            for event in self.events
            if isinstance(event, Points) and name in event.values
        }

    def curves(self):
        names = {name for event in self.events if isinstance(event, Points) for name in event.values}
        return {name: self.curve(name) for name in names - {"time/fps"}}

    @property
    def warnings(self):
        return [event.line for event in self.events if isinstance(event, Log) and event.warning]

    @property
    def started(self):
        return next(event for event in self.events if isinstance(event, Started))

    @property
    def checkpoint(self):
        return checkpoints.load(checkpoints.checkpoints_in(self.folder)[0])


@pytest.fixture
def train(cpu, backend, tmp_path):
    return make_train_function(cpu, backend, tmp_path)


def make_train_function(device, backend, tmp_path):
    """Returns a function that trains in this process. Any keyword that it does not know is a hyperparameter.

    `roles` makes the run distributed, `lose` stops a (role, step) of it, and the `absent` roles never start.
    """

    def run(
        env,
        steps=200,
        algorithm="dqn",
        *,
        folder=None,
        stop_at=None,
        seed=1,
        threads=1,
        spec=(),
        roles="",
        lose=(None, None),
        absent=(),
        stop_when=None,
        **hyperparameters,
    ):
        document = {
            "env": env,
            "algorithm": algorithm,
            "steps": steps,
            "backend": backend,
            "hyperparameters": hyperparameters,
        }
        document |= {"evaluation": {"every": 0, "episodes": 3}, **dict(spec)}
        outcome, stop = Outcome(folder or tmp_path / str(next(_numbers))), StopRequest()
        run.stop = stop
        lost_role, lost_at = lose

        def emit(event):
            outcome.events.append(event)
            stop.requested |= isinstance(event, Points) and event.step == stop_at
            stop.requested |= bool(stop_when and stop_when(event))
            if roles:
                threaded_roles.on_event(event)
                if isinstance(event, Points) and event.step == lost_at and "time/fps" in event.values:
                    threaded_roles.stops[lost_role].requested = True

        job = Job(
            spec=parse_local_spec(document),
            seed=seed,
            device=device,
            folder=outcome.folder,
            resume=bool(folder),
            threads=threads,
        )
        threaded_roles = ThreadedRoles(job, roles, absent)
        outcome.ended = run_job(threaded_roles.coordinator_job if roles else job, emit, stop)
        threaded_roles.join()
        outcome.role_endings = threaded_roles.endings
        return outcome

    return run


@pytest.fixture
def scripted():
    """Registers a Scripted environment, and gives its id. `scripted.made` collects the instances."""

    def register(autoreset=False, **arguments):
        def make():
            register.made.append(environments.Scripted(**arguments))
            return gymnasium.wrappers.Autoreset(register.made[-1]) if autoreset else register.made[-1]

        name = f"Scripted{next(_numbers)}-v0"
        gymnasium.register(name, make)
        return name

    register.made = []
    return register
